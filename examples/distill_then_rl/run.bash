#!/usr/bin/env bash
# The whole chain on a CPU: traces from a teacher, fine-tuning, GRPO, and the comparisons. See README.md.
set -euo pipefail

teacher=HuggingFaceTB/SmolLM2-360M-Instruct
port=${PORT:-8011}

transformers serve "$teacher" --host 127.0.0.1 --port "$port" --device cpu >teacher.log 2>&1 &
server=$!
trap 'kill $server 2>/dev/null || true' EXIT
until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
    kill -0 $server 2>/dev/null || { cat teacher.log && exit 1; }
    sleep 1
done
nanoverl distill addition --url "http://127.0.0.1:$port" --served-model "$teacher" \
    --samples 1 --temperature 0 --max-tokens 24 --parallel 1 --out traces.jsonl
kill $server

nanoverl prepare traces.jsonl --sft --out data/traces
nanoverl sft sft_small data.train_files=data/traces
nanoverl train quickstart --model runs/sft_small/model

protocol=(addition --samples 4 --temperature 1 --max-tokens 14)
nanoverl eval "${protocol[@]}" --model HuggingFaceTB/SmolLM2-135M --template runs/sft_small/model/chat_template.jinja --out evals/base
nanoverl eval "${protocol[@]}" --model runs/sft_small --out evals/sft
nanoverl eval "${protocol[@]}" --model runs/quickstart --out evals/grpo
nanoverl compare evals/base evals/sft
nanoverl compare evals/sft evals/grpo
