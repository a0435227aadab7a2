#!/usr/bin/env bash
# Train DeepScaleR's first stage, from any folder:  train_grpo.bash [--model PATH] [key=value ...]
# RECIPE=deepscaler_16k picks a later stage, and PYTHON another interpreter.
set -euo pipefail

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python3
    command -v nanoverl >/dev/null || [[ ! -x $root/.venv/bin/python ]] || PYTHON=$root/.venv/bin/python
fi

arguments=()
while (($#)); do
    case $1 in
    --model | --model=*)
        if [[ $1 == --model ]]; then shift; model=${1:-}; else model=${1#--model=}; fi
        [[ -n $model ]] || { echo "error: --model needs a folder or a hub id" >&2 && exit 2; }
        arguments+=("actor_rollout_ref.model.path='${model//\'/\\\'}'") # quoted for Hydra
        ;;
    *) arguments+=("$1") ;;
    esac
    shift
done

exec "$PYTHON" "$root/main_ppo.py" --config-name "${RECIPE:-deepscaler_8k}" ${arguments[@]+"${arguments[@]}"}
