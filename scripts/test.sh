#!/bin/sh
# Set up, then run the tests. Arguments go to pytest: `--all` adds the slow tests, `-m "not models"` needs no model.
set -eu
cd "$(dirname "$0")/.."

sh scripts/setup.sh dev
# One test process a core, with one thread each.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest -n auto --dist worksteal "$@"
