"""Find an answer that is neither boxed nor tagged: after "the answer is", or in the closing sentence.

Each sentence becomes a skeleton in which § stands for a stretch of mathematics, and the rules read the skeleton. A
value counts only where the sentence asserts it.
"""

import re
from dataclasses import dataclass

from nanoverl.grading.math.units import MEASURE

_TAIL = 1200  # characters at the end of the text that are read

CORRECTION = re.compile(
    r"(?i)\b(?:wait|actually|oops|sorry|mistake|error|wrong|incorrect|instead|correct(?:ion|ed| answer)|no[,.]"
    r"|mis(?:count|calculat|read)\w*|re(?:do|check|comput|calculat)\w*|final answer)"
)
_TAKEN_BACK = r"(?:is|was|['’]s) (?:wrong|incorrect|not (?:right|correct|the answer))"
RETRACTION = re.compile(rf"(?i)(?:\W|but|wait|no|actually|however)*+(?:(?:that|this|which|it) ?)?{_TAKEN_BACK}")

_DECORATION = re.compile(r"<\|\w+\|>\w*|<｜[^｜<]*｜>|</?(?:answer|s)>|(?<!\w)\*\*|\*\*(?!\w)|`|(?m:^ *(?:#+|[-*•]) +(?=[A-Z*]))")
_PIECE = re.compile(
    r"""(?P<span>\$\$[^$]+\$\$ | \\\[.+?\\\] | \\\(.+?\\\) | \\begin\{(?P<environment>[a-z*]+)\}.+?\\end\{(?P=environment)\}
            | (?<!\\)\$(?:\\text\{[^{}]*\}|(?![ ][a-z]{2,}[ ][a-z]{2,}\b)[^$\n])++\$(?!\d))
      | (?P<stop>(?<!Mr)(?<!Ms)(?<!Dr)(?<!Mrs)(?:[.?]+|(?<!\))!)(?=\s|\Z) | [\n。])
      | \\(?:text|math|mbox)[a-z]*\{[^{}]*\} | \\boxed\b | \\[a-zA-Z]+ | (?:sqrt|pi|sin|cos|tan|log|ln|inf)\b | _\w+
      | (?<=\d)[a-z]{1,2}\b
      | (?P<word>(?:(?:[A-Za-z][A-Za-z'’]+ | [IAa](?=[ ][a-z]{2})) | :(?!\d) | §))
      | [^A-Za-z\\$\n.!?:_。§]+ | .""",
    re.VERBOSE | re.DOTALL,
)
_MATHEMATICS = re.compile(r"[\d$π∞½¼¾]|\\(?!boxed)|\bpi\b|\w ?[-+=^/<>] ?\w")
_LIST = re.compile(r"§(?:,? ?\(?(?:and|or|plus|minus|times|over|to)(?: maybe| perhaps| possibly)? §)*")

_MARKER = re.compile(
    r"(?i)(?<!wrong )(?<!incorrect )(?<!common )\banswer(?: to [\w§ ]{1,40}?)?"
    r"(?: (?:is|should be|must be|would be|will be)\b ?:?| ?:|(?= §)) ?"
)
_ASSERTS = r"\b(?:is|are|was|were|be|equals?(?: to)?|gets?|gives?(?: us)?|makes|obtain|yields)|['’]s|:"
_CLAIM = re.compile(rf"(?i)(?:{_ASSERTS})(?: :)?(?: (?:about|approximately|exactly|just|simply|therefore|thus|indeed))? §")
_CONCLUDES = re.compile(r"(?i)\W*(?:so|thus|therefore|hence|finally|in total|in conclusion)\b")
_UNSURE = re.compile(r"(?i)\?|^what\b|\b(?:tr(?:y|ied|ying)|guess|suppose|assum\w+|let|maybe|perhaps|might|whether)\b")
_DENIED_BEFORE = re.compile(
    r"(?i)(?:\b(?:not|never|cannot|than|least|most|except|between|unless)|n['’]t)(?: \w+){0,2} $|\bif\b[^,]*$"
    r"|\b(?:wrong|incorrect|(?:not|n['’]t) (?:think|believe|true|sure))\b"
)
_DENIED_AFTER = re.compile(
    r"(?i)^ (?:is|was) (?:not|wrong|incorrect|too)|^ (?:isn['’]t|fails|does not work)|^ or (?:more|less|fewer|so)\b"
    rf"|\b(?:or|maybe|perhaps|possibly)\b(?: \w+){{0,3}} §|\b(?:that|this|which) ?{_TAKEN_BACK}"
)
_UNEVALUATED = re.compile(r"[\s$(\\[]*+-?[\d.]+(?:[\s()]*+(?:[-+−*×·÷]| /|\\times|\\cdot|\\div)[\s()]*+[\d.]+)+[\s$)\\\]=]*")
_SMALL_NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


@dataclass(frozen=True)
class _Sentence:
    skeleton: str
    values: list[str]  # one for each §

    def value_at(self, position: int) -> str | None:
        """The value whose § stands there, with its unit, unless the sentence doubts or denies it."""
        before, after = self.skeleton[:position], self.skeleton[position + 1 :]
        if "?" in after or _UNSURE.search(before) or _DENIED_BEFORE.search(before) or _DENIED_AFTER.search(after):
            return None
        value, unit = self.values[before.count("§")].lstrip("=≈ "), MEASURE.match(after)
        if _UNEVALUATED.fullmatch(value):
            return None  # "3 + 5" repeats the question
        return value + unit[0] if unit else value


def stated_answer(text: str, *, marked: bool = False) -> str | None:
    """What the text gives as its result. `marked`: tags or `####` have said that the answer is in it."""
    sentences = _sentences(text)
    if marked and len(sentences) == 1 and not _MARKER.search(sentences[0].skeleton):
        return _after_marker(sentences[0], 0)
    for index in reversed(range(len(sentences))):
        if markers := list(_MARKER.finditer(sentences[index].skeleton)):
            later = sentences[index + 1 :]
            if any(CORRECTION.search(sentence.skeleton) for sentence in later):
                return _closing_answer(later)
            if sentences[index].values or not any(sentence.values for sentence in later):
                return _after_marker(sentences[index], markers[-1].end())
            break
    if len(sentences) == 1 and re.fullmatch(r"\(?[A-Za-z]+\)?", sentences[0].skeleton):
        return sentences[0].skeleton
    return _closing_answer(sentences)


def corrected_answer(after: str) -> str | None:
    """The value that replaces a marked answer, if the text after the mark announces one."""
    if "answer" not in after[-_TAIL:].lower():
        return None
    correcting = False
    found = None
    for sentence in _sentences(after):
        correcting = correcting or bool(CORRECTION.search(sentence.skeleton))
        for marker in _MARKER.finditer(sentence.skeleton):
            if correcting and sentence.skeleton.startswith("§", marker.end()):
                found = sentence.value_at(marker.end()) or found
    return found


def _after_marker(sentence: _Sentence, start: int) -> str | None:
    rest = sentence.skeleton[start:]
    if rest.startswith("§"):
        return sentence.value_at(start)
    if choice := re.match(r"(?:[Oo]ption )?\(?([A-J])\)?(?: because\b| since\b| ?: |(?<=\)) (?!or|and))", rest):
        return choice[1]
    if "§" not in rest:
        return rest if len(rest.split()) <= 4 and not re.search(r"\?|\bnot\b", sentence.skeleton) else None
    return _asserted(sentence, "", start)


def _closing_answer(sentences: list[_Sentence]) -> str | None:
    for index in reversed(range(len(sentences))[-3:]):  # a courtesy or two may follow it
        sentence, earlier = sentences[index], sentences[:index]
        results = [value for one in earlier for value in one.values if "=" in value]
        result = _bare(results[-1].rpartition("=")[2]) if results else ""
        if sentence.skeleton == "§" and "=" not in sentence.values[0] and earlier and earlier[-1].skeleton[-1:] == "§":
            previous = earlier[-1].values[-1]
            if "=" not in previous and _bare(previous) != _bare(sentence.values[0]) and "§" not in earlier[-1].skeleton[:-1]:
                return None  # the last line of a list
        if sentence.values and "?" not in sentence.skeleton:
            return _asserted(sentence, result)
        spelled = _SMALL_NUMBERS[int(result)] if re.fullmatch(r"\d|10", result) else None
        if spelled in sentence.skeleton.split() and _CONCLUDES.match(sentence.skeleton):
            return _Sentence(sentence.skeleton.replace(f" {spelled} ", " § ", 1), [result]).value_at(
                sentence.skeleton.find(f" {spelled} ") + 1
            )
        if CORRECTION.search(sentence.skeleton) or RETRACTION.search(sentence.skeleton):
            break
    return None


def _asserted(sentence: _Sentence, last_result: str, start: int | None = None) -> str | None:
    """The value that a sentence asserts. `last_result` ended the calculation before it; `start` follows a marker."""
    skeleton = sentence.skeleton
    places = zip((mark.start() for mark in re.finditer("§", skeleton)), sentence.values, strict=True)
    values = {place: value for place, value in places if place >= (start or 0)}
    numbers = [place for place, value in values.items() if re.search(r"\d", value)] or list(values)
    claims = [claim.end() - 1 for claim in _CLAIM.finditer(skeleton, start or 0)]
    equations = [place for place in values if "=" in values[place]]
    # In "the area is 12 when x = 3", the equation is a condition.
    equations = [place for place in equations if not re.search(r"\b(?:when|at|for|where|with) $", skeleton[:place])]
    restated = [place for place in numbers if _bare(values[place]) == last_result]
    concludes = start is not None or _CONCLUDES.match(skeleton)
    if claims or equations:
        return sentence.value_at(max(claims + equations))
    if restated:
        return sentence.value_at(restated[0])
    if len(numbers) == 1 and (concludes or re.fullmatch(r"§(?: [a-z]+){0,2}|§ is (?:the|our|my) .*answer", skeleton)):
        return sentence.value_at(numbers[0])
    return None


def _bare(value: str) -> str:
    return re.sub(r"\\text\{[^{}]*\}|\\[][(),!$]|[\s$,.]+$|[\s$,]", "", value)


def _sentences(text: str) -> list[_Sentence]:
    text = text.rstrip()
    sentences = []
    words: list[str] = []
    values: list[str] = []
    stretch = ""
    for piece in _PIECE.finditer(_DECORATION.sub("", text[-_TAIL:]) + "\n"):
        kind = piece.lastgroup
        if kind not in ("word", "stop"):
            stretch += piece[0]
            continue
        if stretch := stretch.strip():
            if _MATHEMATICS.search(stretch):
                words += ["§", ","] if stretch.endswith(",") else ["§"]
                values.append(_trim(stretch))
            else:
                words.append(stretch)
            stretch = ""
        if kind == "word" or "?" in piece[0]:
            words.append(piece[0].replace("§", "section"))
        leads_on = piece[0] == "\n" and words and words[-1].lower() in (":", "is", "are", "answer")
        if kind == "stop" and words and not (leads_on and piece.end() < len(piece.string)):
            sentences.append(_join_lists(" ".join(words).replace(" ,", ","), values))
            words, values = [], []
    return sentences[1:] if len(text) > _TAIL else sentences  # the first may have lost its beginning


def _trim(stretch: str) -> str:
    """Drop the punctuation that belongs to the sentence."""
    stretch = stretch.strip(",; ").removesuffix("(").strip()
    if stretch.count(")") + stretch.count("]") > stretch.count("(") + stretch.count("["):
        return stretch.removesuffix(")") if stretch.endswith(")") else stretch.removeprefix(")").lstrip(", ")
    return stretch


def _join_lists(skeleton: str, values: list[str]) -> _Sentence:
    """Make one value of "2 and 3" or "2 or 3"."""
    remaining = iter(values)
    joined = [re.sub("§", lambda _: next(remaining), found) for found in _LIST.findall(skeleton)]
    return _Sentence(_LIST.sub("§", skeleton), joined)
