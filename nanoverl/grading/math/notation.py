"""Rewrite the many spellings of LaTeX and plain-text mathematics into one. No rule changes a value."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from nanoverl.grading.math.units import spell_out

_COMMANDS = dict(zip("×·⋅∗√∞≤⩽≥⩾≠±∓∪∈≈∅", "cdot cdot cdot cdot sqrt infty le le ge ge ne pm mp cup in approx emptyset".split(), strict=True))  # fmt: skip
_SYMBOLS = str.maketrans(
    {symbol: f" \\{command} " for symbol, command in _COMMANDS.items()}
    | {chr(code): f" \\{unicodedata.name(chr(code)).split()[-1].lower()} " for code in range(ord("α"), ord("ω") + 1)}
    | {part: "\\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", part).split("⁄")) for part in "½⅓⅔¼¾⅛"}
    | {"−": "-", "–": "-", "÷": "/", "λ": " \\lambda ", "∛": " \\sqrt[3] ", "ℝ": "\\mathbb{R}", "º": "°", "。": "."}
)
_SYNONYMS = {
    **dict.fromkeys(["dfrac", "tfrac", "cfrac"], "\\frac"),
    **dict.fromkeys(["dbinom", "tbinom"], "\\binom"),
    **dict.fromkeys(["times", "ast"], "\\cdot"),
    **dict.fromkeys(["leq", "leqslant", "leqq"], "\\le"),
    **dict.fromkeys(["geq", "geqslant", "geqq"], "\\ge"),
    **dict.fromkeys(["ldots", "cdots"], "\\dots"),
    **dict.fromkeys(["mid", "vert", "lvert", "rvert"], "|"),
    **dict.fromkeys(["left", "right", "big", "Big", "bigg", "Bigg", "bigl", "bigr", "Bigl", "Bigr"], ""),
    **dict.fromkeys(["displaystyle", "textstyle", "rm", "bf", "limits", "boxed", "fbox"], ""),
    **{"quad": " ", "qquad": " ", "neq": "\\ne", "lt": "<", "gt": ">", "div": "/", "degree": "°", "lor": " or "},
    **{"varnothing": "\\emptyset", "langle": "(", "rangle": ")", "lbrace": "\\{", "rbrace": "\\}", "varphi": "\\phi"},
}
_GROUP = r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
_PARENTHESES = r"\((?:[^()]|\([^()]*+\))*+\)"
_ARGUMENT = rf" ?({_GROUP}|\\[a-zA-Z]+|\w)"


def _braced(argument: str) -> str:
    return "{" + (argument[1:-1].strip() if argument[0] in "{(" else argument) + "}"


def _unwrap_font(font: re.Match) -> str:
    is_upright = font[1] in ("text", "mathrm", "mbox", "textrm", "textnormal")
    follows_number = re.search(r"[\d}] *$", font.string[max(0, font.start() - 8) : font.start()])
    return f" {spell_out(font[2]) if is_upright and follows_number else font[2]} "


def _fraction(found: re.Match) -> str:
    return f"\\{found[1]}{_braced(found[2])}{_braced(found[3])}"


_FONT = re.compile(r"\\(text(?:bf|it|rm|sf|tt|normal)?|math(?:rm|bf|it|sf)|mbox|boldsymbol|bm|underline) ?\{((?:[^{}]|\{[^{}]*+\})*+)\}")
_FRACTION = re.compile(rf"\\(frac|binom)(?![a-z]{{2}}){_ARGUMENT}{_ARGUMENT}")
_RULES: list[tuple[str | re.Pattern, str | Callable[[re.Match], str]]] = [
    # Delimiters and spacing
    (r"\\\\(?=(?:[dt]?frac|sqrt|pi|text)\b)", r"\\"),
    (r"\\\\", r" \\cr "),
    (r"(?<=\d)(?:, ?\\! ?|\{,\} ?|\\[,; ])(?=\d{3}(?!\d))", ""),
    (r"(?<=\d)\{,\}(?=\d)", "."),
    (r"\\\$", "¤"),
    (r"\$ ?, ?\$", ", "),
    (r"\$|\\[][()!]|\\(?:left|right)\.|[€£¥]", ""),
    (r"\\[,;: ]|~", " "),
    (r"\\([a-zA-Z]+)", lambda command: _SYNONYMS.get(command[1], command[0])),
    *[(_FONT, _unwrap_font)] * 2,
    (r"\\operatorname\{([a-z]+)\}", r"\\\1"),
    (r" {2,}", " "),
    # Plain-text mathematics
    (r"(?<![\\a-zA-Z])(sqrt|pi|(?:arc)?(?:sin|cos|tan)|log|ln|exp)(?![a-zA-Z])", r"\\\1"),
    (r"(?i)(?<![\\a-z])inf(?:inity)?\b", r"\\infty"),
    (r"<=|>=|(?<= )!=|(?<=[a-z])!=|\*\*?|\+/-", lambda sign: _SIGNS[sign[0]]),
    (r" ?\^ ?(?:\\circ|\{ ?\\circ ?\}|°|\{°\})", "°"),
    (r"\\%", "%"),
    (r"\^\{ ?(?:st|nd|rd|th) ?\}|(?<=\d) ?th\b", ""),
    # Every argument in braces
    (r"\{([^{}]+)\\(over|choose)\b([^{}]+)\}", lambda found: f"\\{'frac' if found[2] == 'over' else 'binom'}{{{found[1]}}}{{{found[3]}}}"),
    (r"^([^{}]+)\\over\b([^{}]+)$", r"\\frac{\1}{\2}"),
    (rf"(\\sqrt(?: ?\[[^][]*\])?) ?({_PARENTHESES}|\d+(?:\.\d+)?|\\pi|[a-zA-Z])", lambda root: root[1] + _braced(root[2])),
    (rf" ?(\^) ?({_PARENTHESES}|-?\d+(?:\.\d+)?|-?[a-zA-Z]|\\(?!frac|sqrt)[a-z]+)", lambda power: "^" + _braced(power[2])),
    (r" ?_ ?(\d+|[a-zA-Z]+)", r"_{\1}"),
    *[(_FRACTION, _fraction)] * 2,
    (r" (?=[\^_])|(?<=[\^_]) |(?<=\\sqrt) |(?<=\{) | (?=\})", ""),
    # Numbers
    (r"(?<![\d.])\d{1,3}(?: \d{3})+(?![\d/])", lambda number: number[0].replace(" ", "")),
    (r"(?<![\d.])(\d+)(?: ?\\frac\{(\d+)\}\{(\d+)\}| (\d+)/(\d+))", lambda mixed: "({}+{}/{})".format(*filter(None, mixed.groups()))),
    (r"(?<=\d)[eE]\+?(-?\d+)(?![\d.]*[a-zA-Z])", r" \\cdot 10^{\1}"),
    # What a variable ranges over is the question's to say.
    (r"[,( ]*+(?:for (?:all|any|every|some) |\\forall |where |for )(?:[a-z] ?\\in ?\\mathbb\{\w\}|(?:real |integers? )?[a-z]\b(?! ?[<>=\\]))\)?", ""),
    (r"(?:, ?| \()[a-z] ?\\in ?\\mathbb\{[ZN]\}\)?$", ""),
]
_SIGNS = {"<=": " \\le ", ">=": " \\ge ", "!=": " \\ne ", "**": "^", "*": " \\cdot ", "+/-": " \\pm "}
_COMPILED = [(re.compile(pattern), replacement) for pattern, replacement in _RULES]
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹]+")


@lru_cache(maxsize=8192)
def normalise(text: str) -> str:
    if text.isascii():
        if text.isdigit():
            return text
    else:
        text = _SUPERSCRIPT.sub(lambda raised: "^{" + unicodedata.normalize("NFKC", raised[0]) + "}", text)
        text = unicodedata.normalize("NFKC", text.translate(_SYMBOLS))
    text = " ".join(text.split()).removeprefix("**").removesuffix("**")
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return " ".join(text.split()).rstrip(" .,;")


def squeeze(text: str) -> str:
    """Without the spaces that mean nothing: "1 2" is not 12."""
    return re.sub(r"(?<!\d) | (?!\d)", "", text)
