#!/usr/bin/env bash
# One task for each GPU. Submit from the repository's root, with a workdir that all nodes see:
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 launch/slurm.sh \
#     --config sentiment:books,dvd --workdir /shared/runs/books-dvd
#SBATCH --job-name=dadee
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=06:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

cd "${SLURM_SUBMIT_DIR:?Submit this script with sbatch.}"
# The job pays for GPUs, so a node whose driver has failed must not pass for one without any.
export DADEE_ACCELERATOR=${DADEE_ACCELERATOR:-cuda12}
DADEE_PYTHON=$(launch/setup.sh) # Once, so that the tasks do not race to install.
export DADEE_PYTHON
if ((${SLURM_NTASKS:-1} > 1)); then
  set -- --distributed auto "$@"
fi
# In Slurm 22.05 and 23.02, srun does not inherit the CPUs of a task.
exec srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" launch/run.sh "$@"
