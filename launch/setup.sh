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

find_accelerator() {
  # Google's PCI vendor id, with the device ids of TPU v3 to 7x.
  if grep -qsiE '^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$' /sys/bus/pci/devices/*/uevent; then
    echo tpu
  elif nvidia-smi -L >/dev/null 2>&1; then
    echo cuda12
  else
    echo cpu
  fi
}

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

accelerator=${DADEE_ACCELERATOR:-$(find_accelerator)}
if [[ ! $accelerator =~ ^(cpu|cuda12|cuda13|tpu)$ ]]; then
  echo "error: DADEE_ACCELERATOR must be cpu, cuda12, cuda13 or tpu, not $accelerator." >&2
  exit 2
fi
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
