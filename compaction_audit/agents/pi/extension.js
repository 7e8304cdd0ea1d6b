export default function (pi) {
  const about = (name, context) => ({
    hook_event_name: name,
    cwd: context.cwd,
    transcript_path: context.sessionManager.getSessionFile(),
  });
  const message = (content) => ({ customType: "compaction-audit", content, display: false });
  let isTold = false;

  pi.on("session_start", () => {
    isTold = false;
  });

  pi.on("before_agent_start", async (_event, context) => {
    if (isTold) return undefined;
    isTold = true;
    const answer = await ask(about("before_agent_start", context));
    return answer.context ? { message: message(answer.context) } : undefined;
  });

  pi.on("session_compact", async (event, context) => {
    const answer = await ask(about("session_compact", context));
    if (!answer.context) return;
    // In the middle of a turn the block has to steer, or it comes a request late. After one, that would start another.
    const last = context.sessionManager.getBranch().findLast((entry) => entry.type === "message");
    const goesOn = event.willRetry || last?.message.role !== "assistant";
    pi.sendMessage(message(answer.context), goesOn ? {} : { triggerTurn: false });
  });

  pi.on("tool_call", async (event, context) => {
    const answer = await ask({ ...about("tool_call", context), tool_name: event.toolName, tool_input: event.input });
    return answer.denial ? { block: true, reason: answer.denial } : undefined;
  });
}
