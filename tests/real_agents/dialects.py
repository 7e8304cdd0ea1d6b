"""The four model APIs that the agents speak: where a request holds its text, and how a reply is written.

A writer returns one JSON object, or a list of them for a stream of server-sent events.
"""

import json
import re

MODEL = "mock-coder"

_PROMPT_KEYS = ("system", "systemInstruction", "instructions", "messages", "input", "contents")
_TEXT_KEYS = ("content", "parts", "text", "output", "functionResponse", "response", "error")


def prompt_texts(body):
    """The texts of a request in any of the APIs, without tool definitions and the arguments of calls."""
    return [text for key in _PROMPT_KEYS for text in _texts(body.get(key))]


def _texts(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        yield from _texts([value.get(key) for key in _TEXT_KEYS])


def writer_for(path):
    """The function that answers a POST to this path, or None."""
    return next((writer for pattern, writer in _WRITERS.items() if re.fullmatch(pattern, path)), None)


def _chat_completion(reply, number, read, written, stream):
    message = {"role": "assistant", "content": reply.text}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        message["tool_calls"] = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
    finish = "tool_calls" if reply.tool else "stop"
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    head = {"id": f"reply_{number}", "created": 0, "model": MODEL}
    if not stream:
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return {**head, "object": "chat.completion", "choices": [choice], "usage": usage}
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ]
    return [*({**head, "object": "chat.completion.chunk", **chunk} for chunk in chunks), "[DONE]"]


def _openai_response(reply, number, read, written, stream):
    items = []
    if reply.text:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content})
    if reply.tool:
        call = {"call_id": f"call_{number}", "name": reply.tool, "arguments": json.dumps(reply.arguments)}
        items.append({"type": "function_call", "id": f"fc_{number}", **call})
    usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
    whole = {"id": f"resp_{number}", "status": "completed", "model": MODEL, "output": items, "usage": usage}
    if not stream:
        return whole
    return [
        {"type": "response.created", "response": {"id": whole["id"]}},
        *({"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)),
        {"type": "response.completed", "response": whole},
    ]


def _anthropic_message(reply, number, read, written, stream):
    blocks = [{"type": "text", "text": reply.text}] if reply.text else []
    if reply.tool:
        blocks.append({"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": reply.arguments})
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": read, "output_tokens": written}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    if not stream:
        return {**head, "content": blocks, **stop}
    events = [{"type": "message_start", "message": {**head, "content": [], "stop_reason": None}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": reply.text}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    return [*events, {"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]


def _gemini_content(reply, number, read, written, stream):
    parts = [{"text": reply.text}] if reply.text else []
    if reply.tool:
        parts.append({"functionCall": {"id": f"call_{number}", "name": reply.tool, "args": reply.arguments}})
    usage = {"promptTokenCount": read, "candidatesTokenCount": written, "totalTokenCount": read + written}
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    whole = {"responseId": f"reply_{number}", "candidates": [candidate], "usageMetadata": usage}
    return [whole] if stream else whole


_WRITERS = {
    r"/v1/chat/completions": _chat_completion,
    r"/v1/responses": _openai_response,
    r"/v1/messages": _anthropic_message,
    r"/v1beta/models/[^:]+:(generate|streamGenerate)Content": _gemini_content,
}
