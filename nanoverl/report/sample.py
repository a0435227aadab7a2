"""Which groups of rollouts fit on the page, and the form in which they go there."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from nanoverl.formats import json_line

LONGEST_TEXT = 40_000  # characters. A longer text loses its middle
_FIELDS = ("status", "total", "terms", "advantage", "tokens", "truncated", "failures")

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Group:
    """The responses to one prompt. `split` is train, val or eval, and `section` names the step or the data set."""

    split: str
    step: int
    section: str
    prompt: str
    gold: Any
    greedy: bool
    rows: list[dict[str, Any]]


def spread(items: Sequence[T]) -> list[T]:
    """The last, the first, the middle, the quarters and so on: however few are taken, they cover the whole."""
    last = len(items) - 1
    parts = (2**power for power in range(len(items).bit_length() + 1))
    order = dict.fromkeys(last * part // count for count in parts for part in range(count, -1, -1))
    return [items[index] for index in order] if items else []


def sample(groups: Sequence[Group], suspects: Sequence[Group], budget: int) -> list[dict[str, Any]]:
    """A few suspects, then a group of each section in turn, until `budget` bytes are used."""
    sections = defaultdict(list)
    for group in groups:
        sections[group.split, group.section].append(group)
    # Validation has fewer steps, and would never get a turn if it came after training.
    by_split = [[some for key, some in sections.items() if key[0] == split] for split in ("train", "val", "eval")]
    chosen, suspected = {}, set(suspects)
    for group in dict.fromkeys([*suspects[:10], *_in_turns([_in_turns(each) for each in by_split])]):
        shown = _shown(group) | {"suspect": group in suspected}
        budget -= len(script_json(shown))
        if budget < 0 and chosen:
            break
        chosen[group] = shown
    return [chosen[group] for group in sorted(groups, key=lambda each: (each.step, each.split)) if group in chosen]


def script_json(value: Any) -> str:
    """JSON that can't end the script element it is in, nor open a comment there."""
    return json_line(value).replace("<", "\\u003c")


def _in_turns(lists: Sequence[Sequence[T]]) -> list[T]:
    return [item for turn in zip_longest(*lists) for item in turn if item is not None]


def _shown(group: Group) -> dict[str, Any]:
    rows = [
        {key: row.get(key) for key in _FIELDS}
        | {"response": _clipped(_response(row)), "answer": row.get("answer") and _clipped(str(row["answer"]))}
        for row in sorted(group.rows, key=lambda row: row.get("sample", 0))
    ]
    gold = group.gold if group.gold is None or isinstance(group.gold, str) else json.dumps(group.gold)
    return {"section": group.section, "prompt": _clipped(group.prompt), "gold": gold, "rows": rows}


def _response(row: dict[str, Any]) -> str:
    if not isinstance(row.get("response"), tuple):
        return row.get("response") or ""
    path, offset = row["response"]
    with path.open("rb") as file:
        file.seek(offset)
        return json.loads(file.readline()).get("response") or ""


def _clipped(text: str) -> str:
    excess, half = len(text) - LONGEST_TEXT, LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {excess:,} characters left out of the report …]\n{text[-half:]}" if excess > 0 else text
