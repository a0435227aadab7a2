"""Generated sums for the quickstart, so that it needs no data set."""

import itertools
import random

SYSTEM_PROMPT = "Be brief."
LARGEST_TERM = 12
HELD_OUT = 64


def addition_problems(split: str) -> list[dict[str, str]]:
    """Sums of two small numbers. `a + b` and `b + a` fall in the same split, so `test` is truly unseen."""
    pairs = list(itertools.combinations(range(1, LARGEST_TERM + 1), 2))
    random.Random(0).shuffle(pairs)
    chosen = pairs[: HELD_OUT // 2] if split == "test" else pairs[HELD_OUT // 2 :]
    return [
        {"problem": f"What is {a} + {b}?", "answer": str(a + b)}
        for pair in chosen
        for a, b in itertools.permutations(pair)
    ]
