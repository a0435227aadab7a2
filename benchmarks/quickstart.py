"""Run the quickstart for several seeds, and report what it gains and what it costs.

python benchmarks/quickstart.py [--seeds 1 2 3] [key=value ...]
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from training_speed import shared_out_memory

from nanoverl.runs.metrics import read_metrics

ACCURACY = "val-core/addition/pass@1"


def measure(seed: int, overrides: list[str]) -> str:
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "nanoverl", "train", "quickstart", f"trainer.default_local_dir={run}"]
        start, peak = time.monotonic(), 0
        process = psutil.Popen([*command, f"data.seed={seed}", *overrides], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, shared_out_memory(process))
            time.sleep(1)
        seconds, rows = time.monotonic() - start, read_metrics(Path(run))
    if process.returncode:
        sys.exit(f"seed {seed} failed with exit code {process.returncode}")
    accuracies = " -> ".join(f"{row[ACCURACY]:.1%}" for row in rows if ACCURACY in row)
    step = statistics.median(row["timing_s/step"] for row in rows[1:])
    return f"seed {seed}: {accuracies}, {seconds:.0f} s in all, {step:.1f} s a step, peak {peak / 2**30:.1f} GiB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    args = parser.parse_args()
    for seed in args.seeds:
        print(measure(seed, args.overrides), flush=True)
