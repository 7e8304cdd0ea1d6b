#!/bin/sh
# Install the real agents that tests/real_agents runs, each from its maker's package into a folder of its own.
# Safe to run again, and quick when nothing changed.
#
#   sh scripts/install-agents.sh              the pinned versions, into .venv/agents
#   sh scripts/install-agents.sh codex pi     only these
#   sh scripts/install-agents.sh --newest     the newest versions, into .venv/newest; then runs the tests on them
#
# Node.js 22.19 or newer is needed. Where the one on PATH is older, micromamba fetches one from conda-forge.
# PYTHON names the interpreter for Hermes Agent.
set -eu
cd "$(dirname "$0")/.."

# Name, registry, package, version. The table in docs/formats.md lists the same versions.
pins='
claude-code npm @anthropic-ai/claude-code 2.1.358
codex npm @openai/codex 0.177.3
copilot npm @github/copilot 1.0.102
gemini npm @google/gemini-cli 0.72.0
opencode npm opencode-ai 1.19.5
pi npm @earendil-works/pi-coding-agent 1.10.0
hermes pypi hermes-agent 0.19.0
'

mkdir -p .venv
root=$(cd .venv && pwd -P)
newest=
if [ "${1:-}" = --newest ]; then
    root=$root/newest newest=yes
    shift
fi
node=$root/agents/node
known=$(echo "$pins" | cut -d ' ' -f 1 | xargs)

pin_of() {
    echo "$pins" | awk -v name="$1" '$1 == name { print $2, $3, $4 }'
}

is_recent_node() {
    "$1" -e 'const [a, b] = process.versions.node.split("."); process.exit(a * 1000 + +b < 22019 ? 1 : 0)' 2>/dev/null
}

# Leaves node and npm in $node/bin, so that the tests need nothing else from this shell's PATH.
provide_node() {
    is_recent_node "$node/bin/node" && [ -x "$node/bin/npm" ] && return
    rm -rf "$node"
    if is_recent_node node && command -v npm >/dev/null; then
        mkdir -p "$node/bin"
        ln -s "$(node -p process.execPath)" "$node/bin/node"
        ln -s "$(command -v npm)" "$node/bin/npm"
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$node" --override-channels --channel conda-forge 'nodejs>=22.19,<25'
    else
        echo "error: the agents need Node.js 22.19 or newer, with npm" >&2
        echo "  hint: put one on PATH, or install micromamba, with which this script fetches one from conda-forge" >&2
        exit 2
    fi
}

npm_with_node() {
    PATH="$node/bin:$PATH" "$node/bin/npm" --loglevel=error --no-update-notifier "$@"
}

install_agent() {
    name=$1 registry=$2 package=$3 version=$4
    target=$root/agents/$name
    if [ "$registry" = npm ]; then
        provide_node
        [ -z "$newest" ] || version=$(npm_with_node view "$package" version)
    else
        [ -z "$newest" ] || version=$("${PYTHON:-python3}" -m pip index versions "$package" | sed -n '1s/.*(\(.*\))/\1/p')
        "$target/bin/python" -c '' 2>/dev/null || rm -rf "$target"
    fi

    # Written last, so that an interrupted install is neither trusted here nor used by the tests.
    stamp=$target/installed-version
    if [ "$(cat "$stamp" 2>/dev/null)" != "${version:?no version of $package was found}" ]; then
        rm -rf "$target"
        if [ "$registry" = npm ]; then
            npm_with_node install --prefix "$target" --no-audit --no-fund --save-exact "$package@$version" >/dev/null
        else
            "${PYTHON:-python3}" -m venv "$target"
            "$target/bin/python" -m pip install --quiet --disable-pip-version-check "$package==$version"
        fi
        echo "$version" >"$stamp"
    fi
    echo "$name $version is in $target"
}

for name in "$@"; do
    [ -n "$(pin_of "$name")" ] && continue
    echo "usage: sh scripts/install-agents.sh [--newest] [AGENT...], with AGENT one of: $known" >&2
    exit 2
done

for name in ${*:-$known}; do
    # shellcheck disable=SC2046 # one argument a column
    install_agent "$name" $(pin_of "$name")
done

if [ -n "$newest" ]; then
    REAL_AGENTS_ROOT=$root exec .venv/bin/python -m pytest --all -ra tests/real_agents
fi
