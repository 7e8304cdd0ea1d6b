#!/bin/sh
# Run one batch of the goal loop on a copy of project/. Arguments go to `loop run`.
set -eu

here="$(cd "$(dirname "$0")" && pwd)"
PATH="$here/../../.venv/bin:$PATH"
copy="$(mktemp -d "${TMPDIR:-/tmp}/goal-loop.XXXXXX")"

cp -R "$here/project/." "$copy"
cd "$copy"
git init --quiet
git add --all
git -c user.name=example -c user.email=example@localhost -c commit.gpgsign=false -c core.hooksPath=/dev/null \
    commit --quiet --message "Add a notes app that does not do what it says"

echo "Working in $copy. The developing agent is a scripted stand-in, not a model." >&2
status=0
audit-compaction loop run "$@" || status=$?
echo "The commits and goals/rounds/ are in $copy." >&2
exit "$status"
