"""Score long real responses through nanoverl's reward manager, and through verl's `naive` one with math-verify.

python benchmarks/reward_manager.py FILE [--rounds 3]

FILE is JSONL with `response` and `gold`. Its 1,024 longest responses arrive all at once, as token ids.
"""

import argparse
import asyncio
import json
import statistics
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT = 1024
RUNAWAYS = [
    *(r"9^{9^{9^9}}", r"(10^{10})!", r"2^{2^{100}}", r"\binom{10^{12}}{10^{11}}", r"10^{10^{10}}"),
    *(
        r"(x+y+z+1)^{5000}",
        r"\sum_{n=1}^{10^9} \sin(n^n)",
        r"\sqrt[10^9]{10^{10^9}+1}",
        r"(\pi+e)^{10^{9}}",
        "100000!!!",
    ),
]


def as_rollout(tokenizer, response, gold):
    import numpy as np
    import torch
    from verl import DataProto

    prompt, ids = (torch.tensor([tokenizer.encode(text)]) for text in ("Solve the problem.", response))
    tensors = {"prompts": prompt, "responses": ids, "attention_mask": torch.ones(1, prompt.shape[1] + ids.shape[1])}
    columns = {"data_source": "math", "reward_model": {"style": "rule", "ground_truth": gold}, "extra_info": {}}
    tensors["attention_mask"] = tensors["attention_mask"].long()
    return DataProto.from_dict(tensors, {name: np.array([value], dtype=object) for name, value in columns.items()})


async def score(manager, rollouts):
    """The seconds that it takes, and the number found right."""
    start = time.perf_counter()
    results = await asyncio.gather(*map(manager.run_single, rollouts))
    return time.perf_counter() - start, sum(each["reward_score"] for each in results)


async def main(file, rounds):
    from transformers import AutoTokenizer
    from verl.experimental.reward_loop.reward_manager.naive import NaiveRewardManager
    from verl.utils.reward_score.math_verify import compute_score

    from nanoverl.config import compose
    from nanoverl.plugin.reward_manager import RubricRewardManager

    tokenizer, config = (
        AutoTokenizer.from_pretrained(MODEL),
        compose("ppo_trainer", ["data.max_response_length=99999"]).config,
    )
    rows = sorted(map(json.loads, file.read_text().splitlines()), key=lambda row: -len(row["response"]))[:COUNT]
    real = [as_rollout(tokenizer, row["response"], row["gold"]) for row in rows]
    runaways = [as_rollout(tokenizer, f"So it is \\boxed{{{each}}}", r"\sqrt{2}+x") for each in RUNAWAYS]
    ours = RubricRewardManager(config, tokenizer)
    naive = NaiveRewardManager(
        config, tokenizer, lambda solution_str, ground_truth, **_: compute_score(solution_str, ground_truth)
    )
    trials = {"naive": (naive, real), "nanoverl": (ours, real), "nanoverl, with 10 runaways": (ours, runaways + real)}
    tokens = statistics.mean(each.batch["responses"].numel() for each in real)
    print(f"{len(real)} responses, of {tokens:.0f} tokens on average")
    results = {name: [] for name in trials}
    for _ in range(rounds + 1):
        for name, trial in trials.items():
            results[name].append(await score(*trial))
    medians = {name: statistics.median(seconds for seconds, _ in runs[1:]) for name, runs in results.items()}
    for name, seconds in medians.items():
        cold, right = results[name][0]
        print(f"{name}: {seconds:.2f} s, {medians['naive'] / seconds:.1f} x; {cold:.1f} s cold; {right:.0f} right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    asyncio.run(main(args.file, args.rounds))
