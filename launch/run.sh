#!/usr/bin/env bash
# Sets up .venv on first use, then runs `python -m dadee_jax.main` with these arguments.
set -euo pipefail

python=$("$(dirname "${BASH_SOURCE[0]}")/setup.sh")
# XLA maps fresh scratch memory for every step on a CPU. Huge pages make that cheap.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1}
exec "$python" -m dadee_jax.main "$@"
