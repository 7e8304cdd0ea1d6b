#!/bin/sh
# Install the project into .venv. Safe to run again, and quick when nothing changed.
#
#   sh scripts/setup.sh          the command
#   sh scripts/setup.sh dask     also what a cluster needs
#   sh scripts/setup.sh torch    also PyTorch, for training; a build for a GPU that is already in .venv stays
#   sh scripts/setup.sh dev      all of these, and what the tests need
#
# PYTHON names the interpreter, and TORCH_INDEX the package index that has PyTorch's CPU build.
set -eu
cd "$(dirname "$0")/.."

extra=${1:-}
case $extra in
    "" | dask | inspect | langchain | torch | dev) ;;
    *) echo "usage: sh scripts/setup.sh [dask|inspect|langchain|torch|dev]" >&2 && exit 2 ;;
esac

pip_install() {
    .venv/bin/python -m pip install --disable-pip-version-check "$@"
}

make_venv() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            # No --clear: the folder may hold the real agents, in .venv/agents.
            "$python" -m venv .venv
            return
        fi
    done
    echo "error: Python 3.11 or newer is needed; name one with PYTHON=/path/to/python" >&2
    exit 2
}

# On Linux, plain `torch` is a CUDA build of several GB. Elsewhere it is the CPU build already.
install_cpu_torch() {
    [ "$(uname -s)" = Linux ] || return 0
    .venv/bin/python -c 'import importlib.util, sys; sys.exit(not importlib.util.find_spec("torch"))' && return
    echo "Installing the CPU build of PyTorch"
    # The sources that pip is set up with come first: a mirror or a folder of wheels may have it.
    pip_install --quiet --timeout 15 --retries 1 "torch==2.13.0+cpu" 2>/dev/null && return
    pip_install --timeout 15 --retries 1 --index-url "${TORCH_INDEX:-https://download.pytorch.org/whl/cpu}" torch && return
    echo "warning: no CPU build of PyTorch could be had, so the default build follows (several GB)" >&2
}

# Written last, so that an interrupted install is not trusted.
stamp=.venv/installed${extra:+-$extra}
wanted="$(pwd -P) $(cksum <pyproject.toml)"
if [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && .venv/bin/python -c '' 2>/dev/null; then
    exit 0
fi

# Standard output is left to the command that follows.
{
    .venv/bin/python -m pip --version >/dev/null 2>&1 || make_venv
    case $extra in torch | dev) install_cpu_torch ;; esac
    pip_install --editable ".${extra:+[$extra]}"
    .venv/bin/python -m compileall -q compaction_audit
} >&2
echo "$wanted" | tee .venv/installed >"$stamp"
echo "Installed. The command is $(pwd)/.venv/bin/audit-compaction" >&2
