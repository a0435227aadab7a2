"""Time `eval` on the CPU against a run's own validation: 64 sums x 8 samples of 14 tokens, grading included.

python benchmarks/local_sampling.py [--rounds 3]

Neither time has the start-up: `eval`'s is that of 9 samples a problem less that of 1.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nanoverl.runs.metrics import read_metrics

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES = 8


def timed(*arguments: str) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "nanoverl", *arguments], check=True, capture_output=True)
    return time.monotonic() - start


def validation_seconds(folder: str) -> float:
    sampling = (f"n={SAMPLES}", "do_sample=true", "temperature=1")
    keys = [f"actor_rollout_ref.rollout.val_kwargs.{each}" for each in sampling]
    timed("train", "quickstart", "trainer.val_only=true", f"trainer.default_local_dir={folder}/run", *keys)
    return read_metrics(Path(folder, "run"))[0]["timing_s/testing"]


def evaluation_seconds(folder: str) -> float:
    flags = [f"--model={MODEL}", "--max-tokens=14", "--temperature=1", "--top-p=1"]
    few, many = (timed("eval", "addition", *flags, f"--samples={n}", f"--out={folder}/{n}") for n in (1, SAMPLES + 1))
    return many - few


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    ratios = []
    for _ in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as folder:
            validation, evaluation = validation_seconds(folder), evaluation_seconds(folder)
        ratios.append(evaluation / validation)
        print(f"validation {validation:.1f} s, eval {evaluation:.1f} s", flush=True)
    print(f"eval takes {statistics.median(ratios):.2f} of validation's time")
