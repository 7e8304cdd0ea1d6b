export const CompactionAudit = async ({ directory }) => {
  const about = (name, session) => ({ hook_event_name: name, session_id: session, cwd: directory });
  const told = new Set();
  const compacting = new Set();

  return {
    "chat.message": async ({ sessionID }, { parts }) => {
      const last = parts.at(-1);
      if (told.has(sessionID) || !last) return;
      told.add(sessionID);
      const { context: text } = await ask(about("chat.message", sessionID));
      if (text) parts.push({ id: `${last.id}r`, sessionID, messageID: last.messageID, type: "text", text, synthetic: true });
    },

    "experimental.session.compacting": async ({ sessionID }, output) => {
      compacting.add(sessionID);
      const { context } = await ask(about("session.compacting", sessionID));
      if (context) output.context.push(context);
    },

    // The next text is the summary. What is added to it is stored, so it stays in the context and audits see it.
    "experimental.text.complete": async ({ sessionID }, output) => {
      if (!compacting.delete(sessionID)) return;
      const { context } = await ask(about("session.compacted", sessionID));
      if (context) output.text += `\n\n${context}`;
    },

    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      const { denial } = await ask({ ...about("tool.execute.before", sessionID), tool_name: tool, tool_input: args });
      if (denial) throw new Error(denial);
    },
  };
};
