#!/bin/bash
# One cdlgan worker in a Slurm allocation. See docs/clusters.md.
#SBATCH --job-name=cdlgan-worker
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=4:00:00
# At least a minute before the limit, the worker is told to checkpoint and hand its jobs back.
#SBATCH --signal=B:TERM@60
set -euo pipefail

: "${CDLGAN_HOME:?Set it to a folder on the local disk of each node, for cache and scratch.}"
export CDLGAN_WORKER_NAME="slurm-$SLURM_JOB_ID"
# Slurm sets this only if it gives GPUs. Unset, it would mean all of the node's.
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-}"
# The worker takes its threads from the allocation, not from the shell that ran sbatch.
unset OMP_NUM_THREADS

# The signal goes only to this shell, so the worker takes its place.
exec cdlgan worker --exit-when-idle "${1:-120}"
