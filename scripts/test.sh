#!/bin/sh
# Set up, then run the tests. Arguments go to pytest: `-m "not models"` needs no model.
set -eu
cd "$(dirname "$0")/.."

sh scripts/setup.sh dev
exec .venv/bin/python -m pytest "$@"
