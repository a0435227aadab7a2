"""Time `nanoverl report` on a synthetic run the size of DeepScaleR's, and weigh the page.

python benchmarks/report.py [--steps 2000] [--keep FOLDER]
"""

import argparse
import gzip
import math
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from omegaconf import OmegaConf

from nanoverl import Rollout, Score
from nanoverl.config import compose
from nanoverl.formats import json_line
from nanoverl.rewards.summary import Scored
from nanoverl.runs.folder import write_run
from nanoverl.runs.rollouts import save_rollouts

PHASES = {"gen": 140, "old_log_prob": 22, "ref": 20, "adv": 0.2, "update_actor": 75, "update_weights": 4, "step": 265}
PHRASES = ["Wait, let me check", "so we get", "Hmm, that gives", "\\frac{a}{b} =", "if x <", "≤", "Therefore,", "\n\n"]
DISTINCT_FILES = 16  # the others repeat their text, because generating a gigabyte takes far longer than the report


def metrics(step: int, steps: int, rng: random.Random) -> dict[str, float]:
    """About as many keys as verl logs."""
    learned = 1 - math.exp(-3 * step / steps)
    row: dict[str, float] = {"step": step}
    if step % 20 == 0:
        row |= {f"val-core/{name}/acc/mean@8": rng.gauss(0.25 + learned / 8, 0.015) for name in ("aime24", "aime25")}
    if not step:
        return row
    accuracy, cut = rng.gauss(0.45 + learned / 5, 0.025), abs(rng.gauss(0.35 - learned / 4, 0.02))
    row |= dict.fromkeys(("reward/total", "reward/accuracy", "rollouts/correct"), accuracy)
    row |= {"groups/all_right": accuracy / 2, "groups/all_wrong": 0.6 - accuracy * 0.7}
    row |= {"groups/mixed": 0.4 + accuracy * 0.2, "rollouts/truncated": cut, "rollouts/no_answer": cut + 0.01}
    row |= {"rollouts/timeout": 0.0, "rollouts/failed": 0.0, "response_length/max": 8192}
    levels = {"response_length/mean": 5500 - 2000 * learned, "actor/entropy": 0.8 - learned / 3, "actor/grad_norm": 0.1}
    levels |= {"actor/kl_loss": learned / 100, "actor/ppo_kl": 1e-4, "training/sampler_kl": 5e-4}
    levels |= {f"timing_s/{name}": seconds for name, seconds in PHASES.items()}
    levels |= {f"other/metric_number_{number}/mean": 1.0 for number in range(70)}
    return row | {key: level * rng.gauss(1, 0.05) for key, level in levels.items()}


def rollouts(rng: random.Random) -> list[Scored]:
    """More groups than the budget saves, of 8 responses with up to 8,192 tokens of 3 characters."""
    rows = []
    for problem in rng.sample(range(40_000), 8):
        prompt = f"<｜User｜>Find the remainder when {problem}! is divided by 1009.<｜Assistant｜><think>\n"
        for _ in range(8):
            tokens, answer = min(8192, rng.randint(1500, 10_000)), rng.choice(["7", "7", str(rng.randint(8, 999))])
            text = " ".join(f"{rng.choice(PHRASES)} {rng.randint(1, 9999)}" for _ in range(tokens // 5))
            score = Score(0.0, {"accuracy": 0.0}, "no_answer")
            if tokens < 8192:
                text, right = f"{text}\n</think>\nThe remainder is \\boxed{{{answer}}}.", float(answer == "7")
                score = Score(right, {"accuracy": right}, "correct" if right else "wrong", answer)
            rollout = Rollout(prompt=prompt, response=text, gold="7", tokens=tokens, truncated=tokens == 8192)
            rows.append(Scored(prompt, rollout, score))
    return rows


def build_run(run: Path, steps: int) -> None:
    rng, config = random.Random(0), compose("deepscaler_8k").config
    write_run(run, "finished", steps=steps)
    (run / "config.yaml").write_text(OmegaConf.to_yaml(config))
    (run / "metrics.jsonl").write_text("".join(json_line(metrics(step, steps, rng)) for step in range(steps + 1)))
    texts = []
    for _ in range(DISTINCT_FILES):
        save_rollouts(run, "val", 0, rollouts(rng), [], config.nanoverl.saved_rollout_characters)
        lines = gzip.decompress((run / "rollouts/val-000000.jsonl.gz").read_bytes()).splitlines(keepends=True)
        texts.append([gzip.compress(line.removeprefix(b'{"step": 0'), 6) for line in lines])
    for split, every in (("train", range(1, steps + 1)), ("val", range(0, steps + 1, 20))):
        for step in every:
            start = gzip.compress(b'{"step": %d' % step)  # gzip members join into one text
            (run / f"rollouts/{split}-{step:06d}.jsonl.gz").write_bytes(start + start.join(rng.choice(texts)))


def measure(run: Path) -> str:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "nanoverl", "report", run], check=True, stdout=subprocess.DEVNULL)
    seconds, peak = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return f"{seconds:.1f} s, {(run / 'report.html').stat().st_size / 1e6:.1f} MB, peak memory {peak:.0f} MiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--keep", type=Path, help="build the run in this folder, and leave it there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = args.keep or Path(scratch)
        build_run(run, args.steps)
        print(f"{args.steps} steps, {sum(path.stat().st_size for path in run.glob('rollouts/*')) / 1e6:.0f} MB saved")
        for _ in range(3):
            print(measure(run), flush=True)
