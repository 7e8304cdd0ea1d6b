import { execFile } from "node:child_process";

// Resolves to the command's answer, or to an empty one. It never rejects: an error in a hook blocks the agent.
function ask(event) {
  return new Promise((resolve) => {
    const [program, ...words] = SETTINGS.command;
    const child = execFile(program, words, { timeout: SETTINGS.seconds * 1000 }, (_error, output) => {
      try {
        resolve(JSON.parse(output) ?? {});
      } catch {
        resolve({});
      }
    });
    child.stdin?.on("error", () => {});
    child.stdin?.end(JSON.stringify(event));
  }).catch(() => ({}));
}
