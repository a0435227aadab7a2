"""A pocket calculator for normalised LaTeX, with a bound on its work.

It is exact on rationals. Roots and constants give floating point, and each letter stands for a fixed number: such a
result can show that two expressions differ, never that they are equal. What it doesn't know is NaN, but is still read
through, so that an enormous number is found before a worker stalls on it.
"""

import cmath
import math
import re
import zlib
from fractions import Fraction
from functools import lru_cache

Value = Fraction | complex

MAX_BITS = 50_000  # about 15,000 digits
_MAX_DEPTH = 50
_UNKNOWN = complex(math.nan)
_CONSTANTS = {"\\pi": complex(math.pi), "e": complex(math.e), "i": 1j}
_TOKEN = re.compile(
    r"\d*\.\d*\\(?:overline|bar)\{\d+\}|\d+\.?\d*|\.\d+|(?:\\[a-zA-Z]+|[a-zA-Z])(?:_\{[^{}]*\})?|\S", re.ASCII
)
_CLOSERS = {"(": ")", "{": "}", "[": "]"}
_ENDS_PRODUCT = {"", "+", "-", "\\cdot", "/", ":", ")", "}", "]"}


class TooLarge(Exception):
    """The expression holds a number, or a nesting, that no comparison could finish with."""


@lru_cache(maxsize=4096)
def calculate(text: str) -> Value:
    calculator = _Calculator(text)
    value = calculator.sum()
    while calculator.take():  # a stray closing bracket
        calculator.sum()
        value = _UNKNOWN
    return value


def approximate(value: Value) -> complex:
    """NaN if floating point can't hold the value."""
    try:
        number = complex(value)
    except OverflowError:
        return _UNKNOWN
    return number if value == 0 or 1e-150 < max(abs(number.real), abs(number.imag)) < 1e150 else _UNKNOWN


def magnitude(value: Value) -> float:
    """The built-in `abs` of a complex NaN raises OverflowError if an earlier C call left `errno` set."""
    number = approximate(value)
    return math.hypot(number.real, number.imag)


class _Calculator:
    def __init__(self, text: str):
        self.tokens = _TOKEN.findall(text)[::-1]
        self.depth = 0

    def peek(self) -> str:
        return self.tokens[-1] if self.tokens else ""

    def take(self) -> str:
        return self.tokens.pop() if self.tokens else ""

    def sum(self) -> Value:
        total = self.term()
        while self.peek() in ("+", "-"):
            total = _add(total, self.term())
        return total

    def term(self) -> Value:
        value = self.product()
        while self.peek() in ("\\cdot", "/", ":"):
            divides = self.take() != "\\cdot"
            factor = self.product()
            value = _multiply(value, _power(factor, Fraction(-1)) if divides else factor)
        return value

    def product(self) -> Value:
        """Signs, and factors written side by side."""
        negative = False
        while self.peek() in ("+", "-"):
            negative ^= self.take() == "-"
        value = self.power()
        while self.peek() not in _ENDS_PRODUCT:
            is_number = self.peek()[0] in "0123456789."  # "1 2" and "1.2.3" are no products
            value = _multiply(_UNKNOWN if is_number else value, self.power())
        return -value if negative else value

    def power(self) -> Value:
        self.depth += 1
        if self.depth > _MAX_DEPTH:
            raise TooLarge
        value = self.atom()
        while self.peek() == "!":
            self.take()
            step = 2 if self.peek() == "!" and self.take() else 1
            value = _falling(value, value, step)
        if self.peek() == "^":
            self.take()
            value = _power(value, self.power())
        self.depth -= 1
        return value

    def atom(self) -> Value:
        token = self.take()
        if token in _CLOSERS:
            value = self.sum()
            return value if self.take() == _CLOSERS[token] else _UNKNOWN
        if token == "\\frac":
            return _multiply(self.argument(), _power(self.argument(), Fraction(-1)))
        if token == "\\binom":
            total, chosen = self.argument(), self.argument()
            return _multiply(_falling(total, chosen), _power(_falling(chosen, chosen), Fraction(-1)))
        if token == "\\sqrt":
            degree = self.argument() if self.peek() == "[" else Fraction(2)
            return _power(self.argument(), _power(degree, Fraction(-1)))
        if token == "\\exp":
            return _power(_CONSTANTS["e"], self.argument())
        if token == "\\Gamma" and self.peek() == "(":
            below = _add(self.argument(), Fraction(-1))
            return _falling(below, below)
        if re.match(r"\.?[0-9]|\.\\", token):
            return _number(token)
        if token in _CONSTANTS:
            return _CONSTANTS[token]
        return 1 + Fraction(zlib.crc32(token.encode()) % 1009 + 1, 1013) if re.match("[a-zA-Z]", token) else _UNKNOWN

    def argument(self) -> Value:
        return self.atom() if self.peek() in _CLOSERS else _UNKNOWN


def _number(token: str) -> Fraction:
    start, _, repeating = re.sub(r"\\[a-z]+|\}", "", token).partition("{")
    whole, _, decimals = start.partition(".")
    cycle = Fraction(int(repeating), 10 ** len(repeating) - 1) if repeating else 0
    return Fraction(int(whole + decimals or "0") + cycle, 10 ** len(decimals))


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > MAX_BITS:
        raise TooLarge
    return value


def _add(left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(left + right)
    total = approximate(left) + approximate(right)
    return total if magnitude(total) >= 1e-3 * magnitude(left) else _UNKNOWN  # cancellation leaves rounding error


def _multiply(left: Value, right: Value) -> Value:
    if isinstance(left, Fraction) and isinstance(right, Fraction):
        return _bounded(left * right)
    return approximate(left) * approximate(right)


def _power(base: Value, exponent: Value) -> Value:
    if base == 0:
        return base if isinstance(exponent, Fraction) and exponent > 0 else _UNKNOWN
    if isinstance(base, Fraction) and isinstance(exponent, Fraction):
        if abs(exponent) * (_bits(base) - 1) > MAX_BITS:
            raise TooLarge
        if exponent.denominator == 1:
            return _bounded(base**exponent.numerator)
    elif (abs(exponent) if isinstance(exponent, Fraction) else magnitude(exponent)) > MAX_BITS:
        raise TooLarge
    number = approximate(base) + 0  # adding 0 turns an imaginary part of -0.0, which picks the other root, into 0.0
    if isinstance(exponent, Fraction) and exponent.denominator % 2 and number.imag == 0 and number.real < 0:
        return (-1) ** (exponent.numerator % 2) * _power(-number, exponent)  # the cube root of -8 is -2
    try:
        return number ** approximate(exponent) if cmath.isfinite(number) else _UNKNOWN
    except (OverflowError, ZeroDivisionError):
        return _UNKNOWN


def _falling(start: Value, span: Value, step: int = 1) -> Value:
    """start * (start - step) * ..., over `span` whole numbers: the core of factorials and binomials."""
    if not (isinstance(start, Fraction) and isinstance(span, Fraction)):
        return _UNKNOWN
    if span * _bits(start) > MAX_BITS:
        raise TooLarge
    if start.denominator != 1 or span.denominator != 1 or not 0 <= span <= start:
        return _UNKNOWN
    return Fraction(math.prod(range(int(start), int(start - span), -step)))
