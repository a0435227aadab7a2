"""Which groups of rollouts fit on the page, and the form in which they go there."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, TypeVar

from nanoverl.formats import json_line

LONGEST_TEXT = 40_000  # characters. A longer text loses its middle
_FIELDS = ("status", "total", "terms", "advantage", "tokens", "truncated", "failures")
_USER_TURN = re.compile(r"<\|im_start\|>user|<｜User｜>|user<\|end_header_id\|>|^User:", re.MULTILINE)
_TEMPLATE = re.compile(r"<[|｜][^<>]*[|｜]>(assistant)?|<think>|^Assistant:", re.MULTILINE)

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

    @property
    def question(self) -> str:
        """The start of the user's last turn, without what the common chat templates put around it."""
        return " ".join(_TEMPLATE.sub(" ", _USER_TURN.split(self.prompt)[-1]).split())[:300]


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
    # The splits alternate, because validation would never get a turn if it came after training.
    turns = _in_turns([[some for key, some in sections.items() if key[0] == each] for each in ("train", "val", "eval")])
    chosen, suspected = dict[Group, dict[str, Any]](), set(suspects)
    for group in dict.fromkeys([*suspects[:10], *_in_turns(turns)]):
        shown = _shown(group) | {"suspect": group in suspected}
        budget -= len(script_json(shown))
        if budget < 0 and chosen:
            break
        chosen[group] = shown
    return [chosen[group] for group in sorted(groups, key=lambda each: (each.split, each.step)) if group in chosen]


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
    prompt = _clipped(group.prompt)
    return {"section": group.section, "question": group.question, "prompt": prompt, "gold": gold, "rows": rows}


def _response(row: dict[str, Any]) -> str:
    if "at" not in row:
        return row["response"]
    path, offset = row["at"]
    with path.open("rb") as file:
        file.seek(offset)
        return json.loads(file.readline()).get("response") or ""


def _clipped(text: str) -> str:
    excess, half = len(text) - LONGEST_TEXT, LONGEST_TEXT // 2
    return f"{text[:half]}\n[… {excess:,} characters left out of the report …]\n{text[-half:]}" if excess > 0 else text
