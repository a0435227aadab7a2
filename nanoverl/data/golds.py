"""Takes the gold out of an answer cell, as typed, and notices where a spreadsheet or a locale has changed it."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any

from nanoverl.data.json_files import TypedFloat
from nanoverl.data.rows import brief


class Flaw(Exception):
    """What is wrong with one row. `reason` is one word, by which rows are counted."""

    def __init__(self, reason: str, detail: str) -> None:
        self.reason, self.detail = reason, detail


_MONTH = "(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_RETYPE = "Format the column as text and type it again"
_COMMAS = "If commas are decimal marks, give --decimal-comma"
_THOUSANDS = r"[-+−]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_DECIMAL_COMMA = re.compile(rf"(?!{_THOUSANDS}$)[-+−]?(?:\d+|\d{{1,3}}(?:[.\s]\d{{3}})+),\d+(?:[eE][-+]?\d+|\s?%)?")
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}(?:(?:[.\s]\d{3})+|,\d{3})")
_DATE = (
    rf"\d\d?[-. ]+{_MONTH}\.?(?:[- ]\d{{2,4}})?|{_MONTH}[-.] ?\d{{2,4}}|\d\d?月\d\d?日"
    r"|\d\d?([-/.])\d\d?\1\d{4}|\d{4}[-/]\d\d?[-/]\d\d?(?:[ T]00:00:00)?"
)
_SPREADSHEET_DAMAGE = {
    _DATE: f"looks like a date that Excel made of it. {_RETYPE}",
    r"-?\d(?:[.,]\d+)?(?-i:E)\+(?:1[1-9]|[2-9]\d|\d{3})": f"looks like a long number that Excel rounded. {_RETYPE}",
    r"#(?:N/A|[A-Z/0]+[!?]|#+)": f"is a spreadsheet error. {_RETYPE}",
    r"\(\d+(?:\.\d+)?\)|[\d.,]+-": "may be an accountant's negative number. Write it with a leading minus",
}
_DAMAGE_PATTERNS = {re.compile(pattern, re.IGNORECASE): why for pattern, why in _SPREADSHEET_DAMAGE.items()}


def gold_text(value: Any) -> str:
    """One answer as text."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, TypedFloat):
        return value.text
    if isinstance(value, float):
        if not math.isfinite(value) or abs(value) >= 1e15:
            raise Flaw("ambiguous", f"the answer {value!r} is a floating-point number that has lost digits. {_RETYPE}")
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        raise Flaw("ambiguous", f"the answer {value} is a date or a time, as Excel makes of 1/2 or 3:4. {_RETYPE}")
    if isinstance(value, int | Decimal):
        return str(value)
    raise Flaw(
        "ungradable", f"the answer {brief(value)} is neither text nor a number. Name its field with --answer-key"
    )


def has_decimal_comma(value: Any) -> bool:
    return isinstance(value, str) and _DECIMAL_COMMA.fullmatch(value.strip()) is not None


def with_decimal_point(gold: str) -> str:
    """`1.234,5` as `1234.5`. Anything but one number is left alone."""
    is_number = _DECIMAL_COMMA.fullmatch(gold) or _GROUPED.fullmatch(gold)
    return re.sub(r"[.\s]", "", gold).replace(",", ".") if is_number else gold


def spreadsheet_doubt(gold: str, among_decimal_commas: bool = False) -> str | None:
    """How a spreadsheet may have changed this answer, and in a second sentence what `prepare` can do about it."""
    if _DECIMAL_COMMA.fullmatch(gold):
        return f"may have a decimal comma, or be two numbers. {_COMMAS}"
    if among_decimal_commas and _GROUPED.fullmatch(gold):
        return f"may be thousands or a decimal, since other answers seem to have a decimal comma. {_COMMAS}"
    return next((why for pattern, why in _DAMAGE_PATTERNS.items() if pattern.fullmatch(gold)), None)


def check_spreadsheet_answer(gold: str, among_decimal_commas: bool) -> None:
    if why := spreadsheet_doubt(gold, among_decimal_commas):
        raise Flaw("ambiguous", f"the answer {gold!r} {why}; if it is right as it stands, give --trust-answers")


def comma_doubt(gold: str) -> str | None:
    """For an answer that is kept as typed: how its comma will be read, where there is another way."""
    if _DECIMAL_COMMA.fullmatch(gold):
        return f"the answer {gold!r} is taken as two numbers. {_COMMAS}"
    if _GROUPED.fullmatch(gold):
        return f"the answer {gold!r} is taken as having a thousands comma. {_COMMAS}"
    return None
