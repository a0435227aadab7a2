#!/usr/bin/env bash
# Train DeepScaleR's first stage on Slurm, from an environment that has nanoverl:
#   sbatch --nodes=N [--partition=...] examples/deepscaler/train_grpo.slurm [--model PATH] [key=value ...]
# RECIPE=deepscaler_16k picks a later stage. The signal must come more than a step and a save before the time limit.
#SBATCH --job-name=deepscaler
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --mem=400G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@1800
#SBATCH --requeue
#SBATCH --open-mode=append

exec nanoverl train "${RECIPE:-deepscaler_8k}" "$@"
