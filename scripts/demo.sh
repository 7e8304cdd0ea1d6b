#!/bin/sh
# Set up, then audit the example log. Arguments go to the command: `--scorer lexical` needs no model.
set -eu
cd "$(dirname "$0")/.."

sh scripts/setup.sh
status=0
.venv/bin/audit-compaction traces/example.jsonl "$@" || status=$?
[ "$status" -eq 1 ] || exit "$status"
printf '\n%s\n' "The example loses lines on purpose, so the command exited with status 1." >&2
printf '%s\n' "For a log of your own: .venv/bin/audit-compaction PATH" >&2
