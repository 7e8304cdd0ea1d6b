"""Serve small Hugging Face models on loopback, for `--ask` and `--summariser`. It needs the `torch` extra.

Usage: python examples/small_model.py PORT MOST_NEW_TOKENS
"""

import json
import sys
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer


@cache
def load(name):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

    kind = AutoModelForSeq2SeqLM if AutoConfig.from_pretrained(name).is_encoder_decoder else AutoModelForCausalLM
    return AutoTokenizer.from_pretrained(name), kind.from_pretrained(name, dtype="float32")


def answer(name, text, most):
    tokenizer, model = load(name)
    if model.config.is_encoder_decoder:
        given, start = tokenizer(text, return_tensors="pt", truncation=True), 0
    else:
        chat = [{"role": "user", "content": text}]
        given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        start = given["input_ids"].shape[1]
    written = model.generate(**given, max_new_tokens=int(most), do_sample=False)
    return tokenizer.decode(written[0][start:], skip_special_tokens=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        text = answer(request["model"], request["messages"][-1]["content"], sys.argv[2])
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"role": "assistant", "content": text}}]}).encode())


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
