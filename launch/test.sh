#!/usr/bin/env bash
# Sets up .venv on first use, then runs the tests. Arguments go to pytest.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
python=$(launch/setup.sh)
exec "$python" -m pytest -q --numprocesses=2 --dist=loadfile --no-loadscope-reorder "$@"
