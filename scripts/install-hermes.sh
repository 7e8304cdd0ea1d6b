#!/bin/sh
# Install the real Hermes Agent into an environment of its own, for tests/real_hermes. Safe to run again.
set -eu

version=0.19.0
target="$(cd "$(dirname "$0")/.." && pwd)/.venv/hermes"
# Written last, so that an interrupted install is neither trusted here nor used by the tests.
stamp="$target/installed-version"

if [ "$(cat "$stamp" 2>/dev/null)" != "$version" ] || ! "$target/bin/python" -c '' 2>/dev/null; then
    "${PYTHON:-python3}" -m venv --clear "$target"
    "$target/bin/python" -m pip install --quiet --disable-pip-version-check "hermes-agent==$version"
    echo "$version" >"$stamp"
fi
echo "Hermes Agent $version is in $target"
