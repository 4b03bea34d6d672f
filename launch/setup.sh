#!/usr/bin/env bash
# Makes .venv with the right build of JAX, unless it is up to date, and prints its Python's path.
#   DADEE_PYTHON       a Python that already has the requirements: nothing is installed
#   DADEE_ACCELERATOR  cpu, cuda12, cuda13 or tpu (default: what is found)
set -euo pipefail

if [[ -n ${DADEE_PYTHON:-} ]]; then
  echo "$DADEE_PYTHON"
  exit
fi
cd "$(dirname "${BASH_SOURCE[0]}")/.."
# shellcheck source=launch/accelerator.sh
source launch/accelerator.sh

make_venv() {
  for python in python3 python3.12 python3.11 python3.13; do
    if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$python" -m venv --clear .venv
      return
    fi
  done
  # Ubuntu 22.04 images have Python 3.10. uv brings a newer one without root.
  if ! command -v uv >/dev/null && ! python3 -m pip install --quiet --target .venv-uv uv; then
    echo "error: Python 3.11 or newer with its venv module is needed, or uv to fetch one." >&2
    exit 2
  fi
  PATH="$PATH:$PWD/.venv-uv/bin" uv venv --clear --seed --python 3.12 .venv
}

accelerator=$(chosen_accelerator)
wanted="$PWD $accelerator $(cat requirements.txt pyproject.toml | cksum)"
if [[ $(cat .venv/.installed 2>/dev/null) != "$wanted" ]]; then
  {
    echo "Setting up .venv for $accelerator. This takes a few minutes, once."
    .venv/bin/python -m pip --version >/dev/null 2>&1 || make_venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check \
      -r requirements.txt "jax[$accelerator]" -e .
  } >&2
  echo "$wanted" >.venv/.installed
fi
echo "$PWD/.venv/bin/python"
