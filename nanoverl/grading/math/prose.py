"""Find an answer that is neither boxed nor tagged: after "the answer is", or in the closing sentence.

Each sentence becomes a skeleton in which § stands for a stretch of mathematics, and the rules read the skeleton. A
value counts only where the sentence asserts it.
"""

import re
from dataclasses import dataclass

from nanoverl.grading.math.units import MEASURE, SMALL_NUMBERS

_TAIL = 800  # characters at the end of the text that are read

CORRECTION = re.compile(
    r"(?i)\b(?:wait|actually|oops|sorry|mistake|error|wrong|incorrect|instead|correct(?:ion|ed| answer)|no[,.]"
    r"|mis(?:count|calculat|read)\w*|re(?:do|check|comput|calculat)\w*|final answer)"
)
_TAKEN_BACK = r"(?:is|was|['’]s) (?:wrong|incorrect|not (?:right|correct|the answer))"
RETRACTION = re.compile(rf"(?i)(?:\W|but|wait|no|actually|however)*+(?:(?:that|this|which|it) ?)?{_TAKEN_BACK}")

_DECORATION = re.compile(r"<\|\w+\|>\w*|<｜[^｜<]*｜>|</?(?:answer|s)>|\*\*(?:(?<!\w\*\*)|(?!\w))|`")
_PIECE = re.compile(
    r"""(?P<word>(?:(?!(?:sqrt|pi|sin|cos|tan|log|ln|inf)\b) [A-Za-z][A-Za-z'’]+ [ ]?)++
            | [IAa](?=[ ][a-z]{2}) | :(?!\d) | §)
      | (?P<stop>(?<!Mr)(?<!Ms)(?<!Dr)(?<!Mrs) (?:[.?]++|(?<!\))!)(?=\s|\Z) | \n(?:[ ]*(?:\#+|[-*•])[ ](?=[A-Z]))? | 。)
      | \$\$[^$]+\$\$ | \\\[.+?\\\] | \\\(.+?\\\) | \\begin\{[a-z*]+\}.+?\\end\{[a-z*]+\}
      # Two words in a row mean that the dollar signs are money.
      | (?<!\\)\$ (?:\\text\{[^{}]*\} | (?![ ][a-z]{2,}[ ][a-z]{2,}\b)[^$\n])++ \$(?!\d)
      | \\(?:text|math|mbox)[a-z]*\{[^{}]*\} | \\?[a-zA-Z]+ | _\w+ | \d+[a-z]{1,2}\b | \d+
      | [^A-Za-z\d\\$\n.!?:_。§]+ | .""",
    re.VERBOSE | re.DOTALL,
)
_MATHEMATICS = re.compile(r"[\d$π∞½¼¾]|\\(?!boxed)|\bpi\b|\w ?[-+=^/<>] ?\w")
_LIST = re.compile(r"§(?:,? ?\(?(?:and|or|plus|minus|times|over|to)(?: maybe| perhaps| possibly)? §)*")

_MARKER = re.compile(
    r"(?i)(?<!wrong )(?<!incorrect )(?<!common )(?<!each )(?<!each correct )\banswer(?: to [\w§ ]{1,40}?)?"
    r"(?: (?:is|should be|must be|would be|will be)\b(?: :)?| :|(?= §)) ?"
)
_CLAIM = re.compile(
    r"(?i)(?:\b(?:is|are|was|were|be|equals?(?: to)?|gets?|gives?(?: us)?|makes|obtain|yields"
    r"|(?:equivalent|simplifies|evaluates|reduces|comes|adds up) to)|['’]s|:)"
    r"(?: (?:about|approximately|exactly|just|simply|therefore|thus|indeed))? §"
)
_NEW_CLAUSE = r"\b(?:So|Thus|Therefore|Hence)\b"
_CONCLUDES = re.compile(r"(?i)\W*(?:so|thus|therefore|hence|finally|in total|in conclusion)\b")
_STANDS_ALONE = re.compile(r"§(?: [a-z]+){0,2}|.*§ is (?:the|our|my) .*answer")
_CIRCUMSTANCE = re.compile(r"\b(?:when|where|after|every|each) $")
_UNSURE = re.compile(r"(?i)\?|^what\b|\b(?:tr(?:y|ied|ying)|guess|suppose|assum\w+|let|maybe|perhaps|might|whether)\b")
_DENIED_BEFORE = re.compile(
    r"(?i)(?:not|n['’]t|never)(?: (?:be|to|have|exactly|us|up|equivalent|simplifies|simplify"
    r"|(?:equal|get|give|make|obtain|yield|evaluate|reduce|come|add)s?))* $"
    r"|(?:not|n['’]t) (?:think|believe|true|sure)\b"
    r"|\b(?:than|least|most|except|between|over|under) $|\bif\b[^,]*$|\b(?:wrong|incorrect) (?:answer|result)\b"
)
_DENIED_AFTER = re.compile(
    r"(?i)^ (?:is|was) (?:not|wrong|incorrect|too)|^ (?:isn['’]t|fails|does not work)|^ or (?:more|less|fewer|so)\b"
    rf"|\b(?:or|maybe|perhaps|possibly)\b(?: \w+){{0,3}} §|\b(?:that|this|which) ?{_TAKEN_BACK}"
)
_SECOND_THOUGHT = re.compile(r"(?i)(?:or|maybe|perhaps|alternatively)\b.*§")
_OPERATOR = re.compile(r"(?<=[\d)}]) *(?:[-+−*×·÷]|\\times|\\cdot|\\div)[ ({]*[\d-]")


@dataclass(frozen=True)
class _Sentence:
    skeleton: str
    values: list[str]  # one for each §

    def value_at(self, position: int) -> str | None:
        """The value whose § stands there, with its unit, unless the sentence doubts or denies it."""
        before, after = self.skeleton[:position], self.skeleton[position + 1 :]
        clause = re.split(_NEW_CLAUSE, before)[-1]
        if "?" in after or _UNSURE.search(clause) or _DENIED_BEFORE.search(before) or _DENIED_AFTER.search(after):
            return None
        value, unit = self.values[before.count("§")].lstrip("=≈ "), MEASURE.match(after)
        return _unless_unevaluated(value + unit[0] if unit else value)


def stated_answer(text: str, *, marked: bool = False) -> str | None:
    """What the text gives as its result. `marked`: tags or `####` have said that the answer is in it."""
    if marked and len(text) <= _TAIL and not re.search(r"(?<![\\{a-zA-Z])[a-zA-Z]{3}|\S\s*\n\s*\S|\*\*", text):
        return _unless_unevaluated(text.strip())
    sentences = _sentences(text)
    if marked and len(sentences) == 1 and not _MARKER.search(sentences[0].skeleton):
        return _after_marker(sentences, 0)
    for index in reversed(range(len(sentences))):
        if markers := list(_MARKER.finditer(sentences[index].skeleton)):
            later = sentences[index + 1 :]
            if later and _SECOND_THOUGHT.match(later[0].skeleton):
                return None
            if any(CORRECTION.search(sentence.skeleton) for sentence in later):
                return _closing_answer(later)
            goes_on = sum(bool(sentence.values) for sentence in later) > (3 if sentences[index].values else 0)
            if goes_on:
                break
            return _after_marker(sentences[: index + 1], markers[-1].end())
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


def _after_marker(sentences: list[_Sentence], start: int) -> str | None:
    """The answer that begins at `start` in the last of these sentences."""
    sentence = sentences[-1]
    rest = sentence.skeleton[start:]
    if rest.startswith("§"):
        return sentence.value_at(start)
    if choice := re.match(r"(?:[Oo]ption )?\(?([A-J])\)?(?:,? because\b|,? since\b| : |(?<=\)) (?!or|and))", rest):
        return choice[1]
    if "§" not in rest:
        return rest if len(rest.split()) <= 4 and not re.search(r"\?|\bnot\b", sentence.skeleton) else None
    return _asserted(sentence, _last_result(sentences[:-1]), start)


def _closing_answer(sentences: list[_Sentence]) -> str | None:
    if len(sentences) > 1 and all(one.skeleton == "§" and "=" not in one.values[0] for one in sentences[-2:]):
        return None  # the end of a list
    for index in reversed(range(len(sentences))[-3:]):  # a courtesy or two may follow it
        sentence, result = sentences[index], _last_result(sentences[:index])
        if result in SMALL_NUMBERS and not sentence.values and _CONCLUDES.match(sentence.skeleton):
            skeleton, spelled_out = re.subn(rf"\b{SMALL_NUMBERS[result]}\b", "§", sentence.skeleton, count=1)
            sentence = _Sentence(skeleton, [result] * spelled_out)
        if sentence.values and "?" not in sentence.skeleton:
            return _asserted(sentence, result)
        if CORRECTION.search(sentence.skeleton):
            break
    return None


def _last_result(sentences: list[_Sentence]) -> str:
    results = (value for sentence in reversed(sentences) for value in reversed(sentence.values) if "=" in value)
    return _bare(next(results, "").rpartition("=")[2])


def _asserted(sentence: _Sentence, last_result: str, start: int | None = None) -> str | None:
    """The value that a sentence asserts. `last_result` ended the calculation before it; `start` follows a marker."""
    skeleton = re.split(r"(?<=§),? (?:[a-z]+,? )?(?:because|since|which)\b", sentence.skeleton)[0]  # no afterthoughts
    places = (mark.start() for mark in re.finditer("§", skeleton))
    values = {place: value for place, value in zip(places, sentence.values, strict=False) if place >= (start or 0)}
    # In "after 2 days, the area is 12 when x = 3", only 12 is asserted.
    values = {place: value for place, value in values.items() if not _CIRCUMSTANCE.search(skeleton, 0, place)}
    claims = [claim.end() - 1 for claim in _CLAIM.finditer(skeleton, start or 0)]
    claims += [place for place, value in values.items() if "=" in value]
    claims = [place for place in claims if not re.search(r"§.* (?:at|for|with) $", skeleton[:place])]
    if claims:
        return sentence.value_at(max(claims))
    numbers = [place for place, value in values.items() if re.search(r"\d", value)] or list(values)
    if restated := [place for place in numbers if _bare(values[place]) == last_result]:
        return sentence.value_at(restated[0])
    concludes = start is not None or _CONCLUDES.match(skeleton) or _STANDS_ALONE.fullmatch(skeleton)
    return sentence.value_at(numbers[0]) if concludes and len(numbers) == 1 else None


def _unless_unevaluated(value: str) -> str | None:
    """Arithmetic on plain numbers, such as "3 + 5", may only repeat the question."""
    result = value.rpartition("=")[2]
    is_plain = not re.search(
        r"[\^!,<>√π]|(?<![a-z])[a-z](?![a-z])|\d[eE]|\\(?!times|cdot|div|text|[][()])|sqrt|pi", result
    )
    return None if is_plain and _OPERATOR.search(result) else value


def _bare(value: str) -> str:
    return re.sub(r"\\text\{[^{}]*\}|\\[][(),!$]|[\s$,.]+$|[\s$,]", "", value)


def _sentences(text: str) -> list[_Sentence]:
    text = text.rstrip()
    if len(text) > _TAIL:  # begin with a whole sentence
        text = re.sub(rf"(?s)\A.*?(?:\n|\. |(?={_NEW_CLAUSE})|\Z)", "", text[-_TAIL:], count=1)
    text = _DECORATION.sub("", text).rstrip() + "\n"
    sentences = []
    words: list[str] = []
    values: list[str] = []
    start = 0
    for piece in _PIECE.finditer(text):
        if not piece.lastgroup:
            continue
        stretch, start = text[start : piece.start()].strip(), piece.end()
        if stretch and _MATHEMATICS.search(stretch):
            words.append("§," if stretch.endswith(",") else "§")
            values.append(_trim(stretch))
        elif stretch:
            words.append(stretch)
        if piece.lastgroup == "word" or "?" in piece[0]:
            words += piece[0].replace("§", "section").split()
        if piece.lastgroup == "stop" and words:
            ends_line = piece[0][0] == "\n" and start < len(text)
            if ends_line and words[-1].lower() == "answer":  # a heading
                words.append(":")
            if not (ends_line and words[-1] in (":", "is", "are")):
                sentences.append(_join_lists(" ".join(words).replace(" ,", ","), values))
                words, values = [], []
    return sentences


def _trim(stretch: str) -> str:
    """Drop the punctuation that belongs to the sentence."""
    stretch = stretch.strip(",; ").removesuffix("(").strip()
    if stretch.count(")") + stretch.count("]") > stretch.count("(") + stretch.count("["):
        return stretch.removesuffix(")") if stretch.endswith(")") else stretch.removeprefix(")").lstrip(", ")
    return stretch


def _join_lists(skeleton: str, values: list[str]) -> _Sentence:
    """Make one value of "2 and 3" or "2 or 3"."""
    if len(values) < 2:
        return _Sentence(skeleton, values)
    remaining = iter(values)
    joined = [re.sub("§", lambda _: next(remaining), found) for found in _LIST.findall(skeleton)]
    return _Sentence(_LIST.sub("§", skeleton), joined)
