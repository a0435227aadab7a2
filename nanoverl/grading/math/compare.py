"""Stage 2: compare an answer with a gold, part by part, and ask a worker only what can't be settled here."""

import re
from fractions import Fraction
from functools import lru_cache

from nanoverl.grading.math import symbolic
from nanoverl.grading.math.arithmetic import TooLarge, Value, approximate, calculate, magnitude
from nanoverl.grading.math.notation import normalise, squeeze
from nanoverl.grading.math.structure import Node, read
from nanoverl.grading.math.units import QUALIFIER, split_unit

ANSWER_DIGITS = 6  # significant digits from which a decimal answer may be a rounded gold
GOLD_DIGITS = 3  # and from which a decimal gold may be a rounded answer

_UNORDERED = ("list", "or", "set", "union")
_CHOICE = re.compile(r"(?i:(?:option|choice) )?(?:\( ?([A-Ja-j]) ?\)|([A-J]) ?[.:)]|([A-Ja-j])$|([A-J]) (?=\())(.*)")
_CLOCK = re.compile(r"\d\d?:[0-5]\d")
_WORDS = re.compile(r"[A-Za-z]{3}[A-Za-z '-]*")
_LETTER = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]")
_OPERATION = re.compile(r"\\(?:sum|prod|i+nt|lim)(?![a-z])")
_TO_UNIT = {"percent": ("", "({}) \\cdot 100"), "degree": ("radian", "({}) \\cdot 180 / \\pi")}


@lru_cache(maxsize=8192)
def equal(answer: str, gold: str) -> bool:
    """Raises WorkerTimeout or WorkerError, which are not cached."""
    if answer == gold:
        return True
    found, expected = read(answer), read(gold)
    if re.fullmatch("[A-J]", expected.text) and (choice := _CHOICE.match(normalise(answer))):
        hedges = re.search(r"\b(?:or|not|maybe)\b|\([A-J]\)|(?:^|,|and) ?[A-J]\b(?! [a-z])", choice[5].strip())
        return "".join(filter(None, choice.groups()[:4])).upper() == expected.text and not hedges
    if labelled := re.fullmatch(r"\( ?[A-E] ?\) ([^A-E]+)", found.text):  # "(C) 12"
        found = read(labelled[1])
    if found.kind in _UNORDERED and expected.kind == "value" and "," in gold:
        expected = read(gold, thousands=False)  # "2,125" may be two answers
    try:
        if _same(found, expected):
            return True
        return _is_calculation(found, expected) and _ask_worker(found.text, expected.text)
    except TooLarge:
        return False


def _is_calculation(answer: Node, gold: Node) -> bool:
    """Whether sets or matrices may yet be equal, once the operations on them are carried out."""
    texts = f"{answer.text} {gold.text}"
    if "value" in (answer.kind, gold.kind) and "\\begin" in answer.text and "\\begin" in gold.text:
        return True
    return bool(re.search(r"\\(?:cap|setminus)\b", texts)) or ("\\cup" in texts and answer.kind != gold.kind)


def _same(answer: Node, gold: Node) -> bool:
    if "relation" in (answer.kind, gold.kind):
        return _same_relation(answer, gold)
    if answer.name and gold.name:
        if _names_clash(answer.name, gold.name):
            return gold.name in answer.text and _same_relation(answer, gold)  # "x = y/2" is "y = 2x"
        answer = _with_argument_of(gold, answer)
    if gold.kind == "value":
        if answer.kind in ("or", "list", "set"):
            return all(_same(part, gold) for part in answer.parts)  # "1/2 or 0.5" is one answer
        return answer.kind == "value" and _same_quantity(answer.text, gold.text)
    if gold.kind == "set" and len(gold.parts) == 1 and answer.kind != "set":
        return _same(answer, gold.parts[0])
    if len(answer.parts) != len(gold.parts):
        return False
    if answer.kind in _UNORDERED and gold.kind in _UNORDERED:
        is_one_sided_union = (answer.kind == "union") != (gold.kind == "union")
        return not (is_one_sided_union and "set" in (answer.kind, gold.kind)) and _same_in_any_order(answer, gold)
    # A tuple may come without its brackets, but an inequality is no tuple.
    unbracketed = {answer.kind, gold.kind} == {"list", "()"} and ("<",) not in (answer.signs, gold.signs)
    return (answer.kind == gold.kind or unbracketed) and all(map(_same, answer.parts, gold.parts))


def _names_clash(name: str, gold_name: str) -> bool:
    """x and y clash. f(x) and y don't, nor m and m_{max}, nor a letter and a word."""
    if any(len(word) > 3 for word in re.findall(r"(?<![\\{])\b[a-zA-Z]+", f"{name} {gold_name}")):
        return False
    (stem, is_call, _), (gold_stem, gold_is_call, _) = squeeze(name).partition("("), squeeze(gold_name).partition("(")
    if not stem and not gold_stem:
        return squeeze(name) != squeeze(gold_name)
    return is_call == gold_is_call and not (stem.startswith(gold_stem) or gold_stem.startswith(stem))


def _with_argument_of(gold: Node, answer: Node) -> Node:
    """f(m) = 2m, rewritten with the argument of the gold's f(n)."""
    ours, theirs = (re.fullmatch(r"\w ?\(([a-z])\)", node.name) for node in (answer, gold))
    if not ours or not theirs or ours[1] == theirs[1]:
        return answer
    swap = {ours[1]: theirs[1], theirs[1]: ours[1]}
    return read(re.sub(r"\\[a-zA-Z]+|[a-z]", lambda token: swap.get(token[0], token[0]), answer.text))


def _same_in_any_order(answer: Node, gold: Node) -> bool:
    unmatched = list(gold.parts)
    for part in answer.parts:
        unmatched.sort(key=lambda candidate: candidate != part)  # an identical part needs no worker
        match = next((candidate for candidate in unmatched if _same(part, candidate)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return True


def _same_relation(answer: Node, gold: Node) -> bool:
    if answer.kind == "relation" != gold.kind and set(answer.signs) == {"="}:
        # "3 + 5 = 8" and "m + n = 8" end in their answer; "2x = 8" does not.
        left = re.sub(r"\\[a-zA-Z]+|_\{[^{}]*\}|[a-zA-Z]{3,}", "", answer.parts[0].text)
        ends_in_answer = len(answer.parts) > 2 or not (re.search("[a-zA-Z]", left) and re.search(r"\d", left))
        if ends_in_answer and not (gold.name and re.search("[a-zA-Z]", left)):
            return _same(answer.parts[-1], gold)
    if (
        answer.kind == gold.kind == "relation"
        and answer.signs == gold.signs
        and all(map(_same, answer.parts, gold.parts))
    ):
        return True
    found, expected = _as_relation(answer), _as_relation(gold)
    if not found or not expected or max(len(answer.parts), len(gold.parts)) > 2:
        return False
    return _ask_worker(found, expected)


def _as_relation(node: Node) -> str:
    if node.signs == ("=",) and node.name:
        return f"{node.name} = {node.text}"
    return node.text if node.kind not in ("value", "list", "or", "set", "matrix") else ""


def _same_quantity(answer: str, gold: str) -> bool:
    (value, unit), (gold_value, gold_unit) = _quantity(answer), _quantity(gold)
    if (unit == gold_unit or not unit or not gold_unit) and _same_value(value, gold_value):
        return True
    if gold_unit in _TO_UNIT and unit in ("", _TO_UNIT[gold_unit][0]):
        return _same_value(_TO_UNIT[gold_unit][1].format(value), gold_value)
    if unit in _TO_UNIT and gold_unit in ("", _TO_UNIT[unit][0]):
        return _same_value(value, _TO_UNIT[unit][1].format(gold_value))
    return False


def _quantity(text: str) -> tuple[str, str]:
    if "°" in text and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", text):
        text = re.sub(r"([\d.]+)°", r"\\frac{\1 \\pi}{180}", text)
    return split_unit(text)


def _same_value(answer: str, gold: str) -> bool:
    if squeeze(answer).removeprefix("+") == squeeze(gold).removeprefix("+"):
        return bool(gold)
    if (_WORDS.fullmatch(answer) and _WORDS.fullmatch(gold)) or QUALIFIER.search(f"{answer} | {gold}"):
        return _plain_words(answer) == _plain_words(gold)  # as products of letters, "east" would equal "seat"
    if (_CLOCK.fullmatch(answer) and _CLOCK.fullmatch(gold)) or answer.count(":") > 1 or gold.count(":") > 1:
        return answer.lstrip("0") == gold.lstrip("0")  # these colons don't divide
    found, expected = calculate(answer), calculate(gold)
    tolerance = _rounding(gold, GOLD_DIGITS, found) or _rounding(answer, ANSWER_DIGITS, expected)
    if re.search(r"(?<![\\{a-zA-Z])[a-zA-Z]{3}", answer) and not _LETTER.search(gold):
        return False  # as a product, "anything but 0" would be 0
    if isinstance(found, Fraction) and isinstance(expected, Fraction):
        if not _LETTER.search(f"{answer} {gold}"):
            return abs(found - expected) <= tolerance
        return found == expected and _ask_worker(answer, gold)
    if magnitude(approximate(found) - approximate(expected)) > tolerance + 1e-7 * magnitude(expected):  # not for NaN
        return False
    if "\\infty" in (answer.lstrip("+- "), gold.lstrip("+- ")) or not answer:
        return False
    return _ask_worker(answer, gold, tolerance)


def _plain_words(text: str) -> str:
    return squeeze(re.sub(r"^(?:an?|the) ", "", text.lower()))


def _rounding(decimal: str, digits: int, other: Value) -> Fraction:
    """Half a unit in the decimal's last place, if it is long enough to stand for a value that no decimal can write."""
    whole, _, places = decimal.lstrip("+-").rstrip("0").partition(".")
    if len(places) < 2 or not (whole + places).isdigit() or len((whole + places).lstrip("0")) < digits:
        return Fraction(0)
    if isinstance(other, Fraction) and pow(10, other.denominator.bit_length(), other.denominator) == 0:
        return Fraction(0)
    return Fraction(1, 2 * 10 ** len(decimal.partition(".")[2]))


def _ask_worker(answer: str, gold: str, tolerance: Fraction = Fraction(0)) -> bool:
    if _OPERATION.search(answer) and not _OPERATION.search(gold):
        return False  # a sum, integral or limit that is left standing restates the question
    if re.search(r"\d \d|\.\d*\.", answer):
        return False  # the parser would run these digits together
    if len(answer) > 200 + 3 * len(gold):
        return False  # the parser's time grows steeply with length
    calculate(answer), calculate(gold)  # raises TooLarge
    return symbolic.equal(answer, gold, tolerance)
