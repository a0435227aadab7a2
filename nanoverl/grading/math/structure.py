"""Read the shape of a normalised answer: lists, tuples, intervals, matrices, names and relations."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from nanoverl.grading.math.notation import normalise

_MAX_DEPTH = 6
_BRACKET = r"(?P<open>\\\{|[({[]|\\begin\b)|(?P<close>\\\}|[)}\]]|\\end\b)"
_RELATION = r"=|<|>|\\(?:le|ge|ne|in|approx)(?![a-zA-Z])"
_MIRRORED = {"<": ">", ">": "<", "\\le": "\\ge", "\\ge": "\\le"}
_THOUSANDS = re.compile(r"(?<![\d,.])[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_INTEGER = re.compile(r"-?[0-9]{1,99}")
_MATRIX = re.compile(r"[([]? ?\\begin\{([pbB]?matrix|array)\}(?:\{[lcr]+\})?((?:(?!\\begin).)*)\\end\{\1\} ?[])]?")
_VARIABLE = re.compile(r"(?:[a-df-zA-Z]|\\(?!pi|infty)[a-z]+)(?:_\{[^{}]*\})?")
_SET_BUILDER = re.compile(r" ?[a-z] ?(?:\\in ?\\mathbb\{R\} ?)?[|:](.+)")
_ALL_REALS = re.compile(r"(?i)\\mathbb\{R\}|all real(?:s| numbers)")


@dataclass(frozen=True)
class Node:
    """One of these kinds:

    - "value": an expression or a word, in `text`
    - "list", "or", "set", "union": parts in any order
    - "()", "(]", "[)", "[]": a tuple or an interval, and "matrix": rows
    - "relation": sides, with `signs` between them
    """

    kind: str
    text: str
    parts: tuple["Node", ...] = ()
    signs: tuple[str, ...] = ()  # also ("=",) on what was assigned, and ("<",) on an interval written as an inequality
    name: str = ""  # the x of "x = 2" or "x < 2"


@lru_cache(maxsize=8192)
def read(text: str, *, thousands: bool = True) -> Node:
    """With `thousands`, "1,250" outside brackets is one number."""
    text = normalise(text)
    if thousands and "," in text and not re.search(r"[([]|\\\{", text):
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    return _node(text, 0)


def has_parts(gold: str) -> bool:
    return read(gold).kind in ("list", "or", "set")


def _node(text: str, depth: int) -> Node:
    text = text.strip()
    if text.isalnum() or depth > _MAX_DEPTH:
        return Node("value", text)

    def nodes(texts: list[str]) -> tuple[Node, ...]:
        return tuple(_node(part, depth + 1) for part in texts)

    items, joints = _split(text, r"(?:, ?)?(?<![a-zA-Z])(?:and|or|OR)(?![a-zA-Z])|[,;]|\\cr\b")
    if len(items) > 1 or _has_both_signs(text):
        kind = "or" if any("or" in joint.lower() for joint in joints) else "list"
        parts = nodes([one for item in items for one in _both_signs(item)])
        is_range = kind == "or" and all(part.signs == ("<",) for part in parts)
        return Node("union" if is_range else kind, text, parts)
    if len(pieces := _split(text, r"\\cup\b")[0]) > 1 and not re.match(r"\w ?(?:=|\\in\b)", text):
        return Node("union", text, nodes(pieces))
    sides, signs = _split(text, _RELATION)
    if signs:
        return _relation(text, nodes(sides), signs)
    if hole := re.fullmatch(r"(.+?)(?:\\setminus|\\backslash|-) ?\\\{([^,]+)\\\}", text):
        whole, point = nodes([hole[1], hole[2]])
        if whole.kind[0] in "([" and len(whole.parts) == 2:
            return _without(whole, point, text)
    if matrix := _MATRIX.fullmatch(text):
        rows = [row for row in _split(matrix[2], r"\\cr\b")[0] if row.strip()]
        cells = [nodes(row.split("&")) for row in rows]
        if len(cells) == 1 or all(len(row) == 1 for row in cells):
            return Node("()", text, sum(cells, ()))  # a vector
        return Node("matrix", text, tuple(Node("()", "", row) for row in cells))
    if _ALL_REALS.fullmatch(text):
        return _REALS
    if inside := _inside_brackets(text):
        if text[0] == "\\" and (builder := _SET_BUILDER.fullmatch(inside)):
            return replace(_node(builder[1], depth + 1), name="")
        items = _split(inside, "[,;]")[0]
        if text[0] == "\\" or (text[0] == "{" and len(items) > 1):
            return Node("set", text, nodes([one for item in items for one in _both_signs(item)]))
        if len(items) > 1:
            return Node(text[0] + text[-1], text, nodes(items))
        if text[0] + text[-1] in ("{}", "()"):
            return _node(inside, depth + 1)
    return Node("value", text)


_BELOW, _ABOVE = Node("value", "-\\infty"), Node("value", "\\infty")
_REALS = Node("()", "(-\\infty, \\infty)", (_BELOW, _ABOVE))


def _relation(text: str, sides: tuple[Node, ...], signs: list[str]) -> Node:
    if signs[-1] == "\\approx" and sides[-2].text and not _is_name(sides[-2].text):
        sides, signs = sides[:-1], signs[:-1]  # the exact value is the answer
        if not signs:
            return sides[0]
    if set(signs) == {"="} and len({int(side.text) for side in sides if _INTEGER.fullmatch(side.text)}) > 1:
        return Node("or", text, sides)  # "x = 17 = 18" commits to neither
    if set(signs) <= {"=", "\\approx", "\\in"} and _is_name(sides[0].text):
        return replace(sides[-1], name=sides[0].text, signs=sides[-1].signs or ("=",))
    if set(signs) <= {">", "\\ge"}:
        sides, signs = sides[::-1], [_MIRRORED[sign] for sign in reversed(signs)]
    variables = [index for index, side in enumerate(sides) if _VARIABLE.fullmatch(side.text)]
    if signs == ["\\ne"] and variables == [0]:
        return replace(_without(_REALS, sides[1], text), name=sides[0].text)
    if set(signs) <= {"<", "\\le"} and (variables == [1] or (variables == [0] and len(sides) == 2)) and len(sides) < 4:
        if variables == [0]:
            sides, signs = (_BELOW, *sides), ["<", *signs]
        elif len(sides) == 2:
            sides, signs = (*sides, _ABOVE), [*signs, "<"]
        kind = ("(" if signs[0] == "<" else "[") + (")" if signs[1] == "<" else "]")
        return Node(kind, text, (sides[0], sides[2]), ("<",), name=sides[1].text)
    return Node("relation", text, sides, tuple(signs))


def _is_name(text: str) -> bool:
    """Whether this left side only labels the right, as x, f(x), (a, b) and "angle A" do, and 2x + y does not."""
    text = re.sub(r"_\{[^{}]*\}|(?<=[a-zA-Z])(?:\^\{-1\})?\([^()]*\)|\\(?!pi\b)(?=[a-z])", "", text)
    return bool(re.fullmatch(r"[a-zA-Z ,:'(){}/]*", text)) and not re.fullmatch("[x-z]{2,3}", text)


def _without(interval: Node, point: Node, text: str) -> Node:
    low, high = interval.parts
    halves = Node(interval.kind[0] + ")", "", (low, point)), Node("(" + interval.kind[1], "", (point, high))
    return Node("union", text, halves)


def _has_both_signs(text: str) -> bool:
    return bool(re.search(r"\\(?:pm|mp)(?![a-z])", text)) and "\\{" not in text


def _both_signs(text: str) -> list[str]:
    if not _has_both_signs(text):
        return [text]
    return [re.sub(r"\\pm(?![a-z])", one, text).replace("\\mp", other) for one, other in ("+-", "-+")]


def _split(text: str, separator: str) -> tuple[list[str], list[str]]:
    """The pieces between the separators that stand outside all brackets, and those separators."""
    pieces, separators, depth, start = [], [], 0, 0
    for token in re.finditer(f"{_BRACKET}|{separator}", text):
        if token.lastgroup:
            depth += 1 if token.lastgroup == "open" else -1
        elif depth == 0:
            pieces.append(text[start : token.start()])
            separators.append(token[0])
            start = token.end()
    return [*pieces, text[start:]], separators


def _inside_brackets(text: str) -> str | None:
    """What one pair of brackets around the whole text holds."""
    if not text.startswith(("(", "[", "{", "\\{")):
        return None
    depth = 0
    for token in re.finditer(_BRACKET, text):
        depth += 1 if token.lastgroup == "open" else -1
        if depth == 0:
            return text[2 if text[0] == "\\" else 1 : token.start()] if token.end() == len(text) else None
    return None
