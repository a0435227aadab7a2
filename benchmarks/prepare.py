"""Time and peak memory of `nanoverl prepare`, against a bare `datasets.map` + `to_parquet` that checks nothing.

python benchmarks/prepare.py [--rows 100000 1000000] [--problems FILE]
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PEER = r"""
import sys, datasets
source, out, cache, batched = sys.argv[1:]
def convert(problem, answer, index):
    prompt = problem + " Let's think step by step and output the final answer within \\boxed{}."
    return {"data_source": "rows", "prompt": [{"role": "user", "content": prompt}], "ability": "math",
            "reward_model": {"style": "rule", "ground_truth": answer}, "extra_info": {"index": index}}
def convert_batch(problems, answers, indices):
    rows = list(map(convert, problems, answers, indices))
    return {key: [row[key] for row in rows] for key in rows[0]}
data = datasets.load_dataset("json", data_files=source, split="train", cache_dir=cache)
data = data.map(convert_batch if batched else convert, batched=bool(batched), with_indices=True,
                input_columns=["problem", "answer"], remove_columns=["problem", "answer"])
data.to_parquet(out)
"""
GOLDS = ["{0}"] * 12 + [r"\frac{{{0}}}{{{1}}}"] * 4 + ["{0}.{1}", r"{0}\sqrt{{{1}}}", "({0}, {1})", "{0}x + {1}"]
WORDS = "let the of a be find number points such that each triangle sum value integer $x$ $n^2$ circle is and".split()  # noqa: SIM905


def generated_rows():
    """About the lengths and the kinds of answer that MATH has."""
    draw = random.Random(0)
    while True:
        gold = draw.choice(GOLDS).format(draw.randrange(1, 300), draw.randrange(2, 30))
        yield {
            "problem": " ".join(draw.choices(WORDS, k=draw.randrange(15, 70))),
            "solution": " ".join(draw.choices(WORDS, k=draw.randrange(40, 170))) + rf" $\boxed{{{gold}}}$",
            "answer": gold,
            "level": draw.randrange(1, 6),
        }


def write_rows(path, count, problems):
    """Each row is made distinct, except that one in a hundred repeats the one before."""
    pool = map(json.loads, problems.read_bytes().splitlines()) if problems else generated_rows()
    rows = itertools.cycle(itertools.islice(pool, 50_000))
    with path.open("w") as file:
        for number, row in zip(range(count), rows, strict=False):
            if number % 100 != 99:
                line = json.dumps(row | {"problem": f"Problem {number}. {row['problem']}"}) + "\n"
            file.write(line)


def measure(*arguments):
    """Seconds and peak MiB of a new Python process, imports included."""
    offline = {"HF_HUB_OFFLINE": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_DATASETS_DISABLE_PROGRESS_BARS": "1"}
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL, env=os.environ | offline)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[:3]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument(
        "--problems", type=Path, help="JSONL with `problem` and `answer` to repeat (default: generated)"
    )
    args = parser.parse_args()
    print("| Rows | Input MiB | Seconds | Peak MiB | `map` seconds | Ratio | Batched `map` seconds | Ratio |")
    print("|---" * 8 + "|")
    for count in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            source = Path(scratch, "rows.jsonl")
            write_rows(source, count, args.problems)
            seconds, peak = measure("-m", "nanoverl", "prepare", source, "--out", Path(scratch, "out"))
            cells = [f"{count:,}", f"{source.stat().st_size >> 20}", f"{seconds:.1f}", f"{peak:.0f}"]
            for batched in ("", "batched"):
                peer, _ = measure("-c", PEER, source, f"{scratch}/peer.parquet", f"{scratch}/cache{batched}", batched)
                cells += [f"{peer:.1f}", f"{seconds / peer:.2f}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
