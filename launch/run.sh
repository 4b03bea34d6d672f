#!/usr/bin/env bash
# Sets up .venv on first use, then runs `python -m dadee_jax.main` with these arguments.
# Where an accelerator is named or found, it stops unless JAX can use one.
set -euo pipefail

here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source=launch/accelerator.sh
source "$here/accelerator.sh"
accelerator=$(chosen_accelerator)
python=$("$here/setup.sh")
if [[ ${DADEE_ACCELERATOR:-} == cpu ]]; then
  export JAX_PLATFORMS=cpu
elif [[ -z ${DADEE_ACCELERATOR:-} && ${JAX_PLATFORMS:-} == cpu ]]; then
  : # The user has set aside an accelerator that was merely found.
elif [[ $accelerator != cpu ]]; then
  "$python" "$here/check_accelerator.py" "$@" >/dev/null
fi
# XLA maps fresh scratch memory for every step on a CPU. Huge pages make that cheap.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}
exec "$python" -m dadee_jax.main "$@"
