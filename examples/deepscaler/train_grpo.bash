#!/usr/bin/env bash
# Train DeepScaleR's first stage, from any folder:  train_grpo.bash [--model PATH] [key=value ...]
# RECIPE=deepscaler_16k picks a later stage, and PYTHON another interpreter.
set -euo pipefail

script=$(readlink -f "${BASH_SOURCE[0]}")
root=${script%/examples/*}
if [[ -z ${PYTHON:-} ]]; then
    PYTHON=python3
    command -v nanoverl >/dev/null || [[ ! -x $root/.venv/bin/python ]] || PYTHON=$root/.venv/bin/python
fi
[[ ${1:-} != -h && ${1:-} != --help ]] || sed -n '2,3s/^# //p' "$script"

exec "$PYTHON" "$root/main_ppo.py" --config-name "${RECIPE:-deepscaler_8k}" "$@"
