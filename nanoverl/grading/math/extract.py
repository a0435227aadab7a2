"""Stage 1: find the one answer that a response commits to.

The gold's value plays no part in the search, so a response that mentions many values has one chance, like any other.
Apart from a few linear scans, only bounded stretches of the text are read.
"""

import re
from typing import NamedTuple

from nanoverl.grading.math.prose import CORRECTION, RETRACTION, corrected_answer, stated_answer

MAX_ANSWER = 2000  # characters
_NEARBY = 300  # characters around a box that can change its meaning

_OPENER = r"\\(?:boxed|fbox)\s*+\{"
_LAST_OPENER = re.compile(rf"(?s:.*)({_OPENER})")
_BRACE = re.compile(rf"{_OPENER}|\\[\\{{}}]|[{{}}]")
_LAST_HASH_LINE = re.compile(
    r"(?s:.*)(?<!#)####[ \t]*+((?:[-−+$(.\d]|\\[^\n])(?!\d*\.? [A-Z][a-z])[^\n#*:]{0,200}+)(\n|\Z)"
)

_MARKUP = r"(?:[\s$*]|\\[][(), ;]|\\q?quad|\\text\{|\})*+"
_NEGATED = re.compile(rf"n(?:(?<!\wn)(?:ot|ever)|'t|(?<=\\n)eq?)(?: be| equal(?: to)?)?{_MARKUP}\Z")
_OR_BEFORE = re.compile(rf"(?<![\w.])(-?\d[\d./]*+){_MARKUP},? ?or{_MARKUP}\Z")
_OR_AFTER = re.compile(
    rf"{_MARKUP}[,.(]?{_MARKUP}\(?[Oo]r(?: maybe| perhaps| possibly)?{_MARKUP}"
    r"(-?\d+(?:[./,]\d+)*(?:\\?%|(?=[$.)]|\\\)|\s*\Z)))"
)
_UNDECIDED = re.compile(r"(?i)\b(?:or|alternatively|maybe|perhaps|possibly|could|might)\b")
_ONLY_CONNECTIVES = re.compile(r"(?:\\[a-z]+|and\b|[A-Za-z](?:_\S+|\(\w\))? ?=|[A-Za-z]\b|[^A-Za-z=])*+")


class _Box(NamedTuple):
    start: int
    end: int
    content: str


def find_answer(text: str, *, require_box: bool = False, truncated: bool = False, in_parts: bool = False) -> str | None:
    """The final answer in the text that follows the reasoning.

    `in_parts` says that the question has several answers, which may then stand in boxes that lie far apart.
    """
    opener = _LAST_OPENER.match(text) if "box" in text else None
    last_box_at = opener.start(1) if opener else -1
    closing_tag = text.rfind("</answer>")
    if closing_tag > last_box_at and (opening_tag := text.rfind("<answer>", 0, closing_tag)) >= 0:
        if "<answer>" in text[closing_tag:]:
            return None
        if opening_tag > last_box_at and not require_box:
            return _tagged_answer(text, opening_tag, closing_tag)
    if opener:
        return _boxed_answer(text, last_box_at, in_parts, unboxed_counts=not (require_box or truncated))
    if require_box:
        return None
    if "####" in text and (line := _LAST_HASH_LINE.match(text)):
        if truncated and not line[2]:
            return None
        return _unless_corrected(stated_answer(line[1], marked=True), text[line.end() :], not truncated)
    return None if truncated else stated_answer(text)


def last_box(text: str) -> str | None:
    """The content of the last complete box."""
    boxes = _complete_boxes(text)
    return boxes[-1].content if boxes else None


def marked_answer(solution: str) -> str | None:
    """What follows GSM8K's `####` on the last line, else the last box. Further up, `####` is a Markdown heading."""
    if "####" in solution:
        after = solution.rpartition("####")[2].strip()
        if after and "\n" not in after and "\\boxed" not in after:
            return after
    if "\\boxed" in solution or "\\fbox" in solution:
        return (last_box(solution) or "").strip() or None
    return None


def _complete_boxes(text: str) -> list[_Box]:
    """The outermost boxes that close."""
    spans: list[tuple[int, int, int]] = []
    opened: list[re.Match] = []
    for brace in _BRACE.finditer(text):
        if brace[0] == "}" and opened:
            if (opener := opened.pop())[0] != "{":
                while spans and spans[-1][0] > opener.start():
                    spans.pop()
                spans.append((opener.start(), opener.end(), brace.end()))
        elif brace[0].endswith("{") and brace[0] != "\\{":
            opened.append(brace)
    return [_Box(start, end, text[inside : end - 1].strip()) for start, inside, end in spans]


def _boxed_answer(text: str, last_box_at: int, in_parts: bool, unboxed_counts: bool) -> str | None:
    first_at = text.find("\\boxed", max(0, last_box_at - (MAX_ANSWER if in_parts else _NEARBY)), last_box_at)
    first_at = last_box_at if first_at < 0 else first_at
    boxes = _complete_boxes(text[first_at : last_box_at + MAX_ANSWER + len("\\boxed{}")])
    if not boxes or first_at + boxes[-1].end <= last_box_at or not re.search(r"[^\s$]", boxes[-1].content):
        return None  # an empty or broken last box cancels those before it

    # Boxes that stand side by side are one answer, with several parts or undecided.
    first = last = boxes.pop()
    parts, joint = [last.content], ", "
    while boxes:
        gap = text[first_at + boxes[-1].end : first_at + first.start]
        undecided = len(gap) < 60 and _UNDECIDED.search(gap)
        together = len(gap) < 60 and _ONLY_CONNECTIVES.fullmatch(gap)
        if not (undecided or together or (in_parts and "," not in last.content)) or CORRECTION.search(gap):
            break
        first, joint = boxes.pop(), " or " if undecided else joint
        if first.content and first.content not in parts:
            parts.insert(0, first.content)

    start, end = first_at + first.start, first_at + last.end
    before, after = text[max(0, start - 40) : start], text[end:]
    if _NEGATED.search(before.lower().replace("≠", "\\ne")):
        return None
    if rival := _OR_AFTER.match(after, 0, _NEARBY) or (_OR_BEFORE.search(before) if " or " in before else None):
        parts, joint = [*parts, rival[1]], " or "
    answer = joint.join(parts)
    return _unless_corrected(answer, after, unboxed_counts) if len(answer) <= MAX_ANSWER else None


def _tagged_answer(text: str, opening_tag: int, closing_tag: int) -> str | None:
    answer = stated_answer(text[opening_tag + len("<answer>") : closing_tag], marked=True)
    before = text[max(0, opening_tag - _NEARBY) : opening_tag]
    earlier = re.search(r"<answer>([^<]*)</answer>[\s,]*+(?:or|and)?\s*\Z", before)
    if answer and earlier and earlier[1].strip() != answer:
        return f"{earlier[1].strip()} or {answer}"
    return answer


def _unless_corrected(answer: str | None, after: str, unboxed_counts: bool) -> str | None:
    if len(after) < len("is wrong"):
        return answer
    if correction := corrected_answer(after):
        return correction if unboxed_counts or correction.strip("$") == answer else None
    return None if RETRACTION.match(after, 0, _NEARBY) else answer
