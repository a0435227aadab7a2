"""Read tests, in the shapes that public data sets use, into one `Suite`."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from nanoverl.grading.code.asserts import assert_runs
from nanoverl.grading.code.blocks import language_named
from nanoverl.grading.code.sandbox.jobs import Run

DEFAULT_SECONDS = 5.0
DEFAULT_ASSERT_SECONDS = 10.0  # one such test can be a whole suite
DEFAULT_MEMORY_MIB = 1024.0
_SECONDS = {"": 1, "s": 1, "sec": 1, "second": 1, "ms": 1e-3, "millisecond": 1e-3}
_MIB = {
    "": 1,
    "mb": 1,
    "mib": 1,
    "megabyte": 1,
    "gb": 1024,
    "gib": 1024,
    "gigabyte": 1024,
    "kb": 2**-10,
    "byte": 2**-20,
}


class BadTests(ValueError):
    """The tests can't tell a right program from a wrong one."""


@dataclass(frozen=True)
class Case:
    run: Run
    expected: Any = None  # the output as text, or a list of the results that a call may return


@dataclass(frozen=True)
class Subtask:
    points: float
    cases: tuple[int, ...]


@dataclass(frozen=True)
class Suite:
    language: str
    cases: tuple[Case, ...]
    subtasks: tuple[Subtask, ...]
    seconds: float
    memory_mib: float
    tolerance: float
    checker: str
    files: dict[str, str]


def tests_fault(tests: Any) -> str | None:
    """Why these tests can't be graded, or None if they can. Runs no program."""
    try:
        read_suite(tests)
    except BadTests as fault:
        return str(fault)
    return None


def tests_language(tests: Any) -> str | None:
    """The language that the tests ask for, if they name one that can be run."""
    try:
        return language_named(str(_fields(tests).get("language")))
    except (ValueError, RecursionError):
        return None


def read_suite(tests: Any) -> Suite:
    try:
        return _read(_fields(tests))
    except ValueError as error:
        raise BadTests(str(error)) from None
    except (TypeError, LookupError, AttributeError, RecursionError, OverflowError, MemoryError) as error:
        raise BadTests(f"its tests have an unknown shape ({type(error).__name__}: {error})") from None


def _fields(tests: Any) -> dict[str, Any]:
    tests = _decoded(tests, "its tests") if tests is not None else {}
    if isinstance(tests, list | tuple):
        return {"test_list" if tests and isinstance(tests[0], str) else "test_cases": tests}
    if not isinstance(tests, Mapping):
        raise ValueError(f"its tests must be an object or a list, not {type(tests).__name__}")
    # Arrow gives every row the fields of all rows, with null in those that it lacks, and pandas makes lists arrays.
    fields = {key: _decoded(value) if hasattr(value, "tolist") else value for key, value in tests.items()}
    fields = {key: value for key, value in fields.items() if value not in (None, "")}
    return _fields(fields.pop("input_output")) | fields if "input_output" in fields else fields


def _decoded(value: Any, what: str = "a field") -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value.tolist() if hasattr(value, "tolist") else value
    except ValueError:
        raise ValueError(f"{what} can't be read as JSON: {value[:80]!r}") from None


def _read(tests: dict[str, Any]) -> Suite:
    language = language_named(str(tests.get("language", "python")))
    if not language:
        raise ValueError(f"its language is {tests['language']!r}, and only python and cpp can be run")
    files = {PurePosixPath(name).name: text for name, text in dict(tests.get("grader_files", ())).items() if text}
    if not all(re.fullmatch(r"\w[\w.-]{0,99}", name) and isinstance(text, str) for name, text in files.items()):
        raise ValueError("its grader_files must be pairs of a plain file name and a text")
    if "manager.cpp" in files or tests.get("interaction_format") or tests.get("input_mode", "stdio") != "stdio":
        raise ValueError("it is interactive or uses named files, and programs get only stdin and stdout")
    shipped_checker = files.pop("checker.cpp", "")
    checker = tests.get("checker") or tests.get("generated_checker") or shipped_checker

    cases, subtasks = _with_subtasks(tests, _cases(tests, language), language)
    if not cases:
        raise ValueError("it has no tests")
    if (checker or language != "python") and any(case.run.mode in ("call", "asserts") for case in cases):
        raise ValueError("function calls and asserts need Python, and take no checker")
    if not isinstance(checker, str):
        raise ValueError("its checker must be the source of a program")
    if checker:  # a right answer can be far longer than the one on file
        cases = [replace(case, run=replace(case.run, output_bytes=case.run.output_bytes + 2**24)) for case in cases]
    seconds = _amount(tests, "time_limit", _SECONDS)
    seconds = seconds or (DEFAULT_ASSERT_SECONDS if cases[0].run.mode == "asserts" else DEFAULT_SECONDS)
    memory = _amount(tests, "memory_limit", _MIB) or DEFAULT_MEMORY_MIB
    memory = memory / 2**20 if memory >= 2**20 else memory  # IOI counts in bytes
    if seconds > 600:
        raise ValueError(f"its time_limit of {seconds:g} is over 600 seconds. For milliseconds, write '{seconds:g} ms'")
    tolerance = _amount(tests, "tolerance", {"": 1}) or _amount(tests, "float_tolerance", {"": 1})
    return Suite(language, tuple(cases), tuple(subtasks), seconds, memory, tolerance, checker, files)


def _cases(tests: Mapping[str, Any], language: str) -> list[Case]:
    inputs, outputs = (_decoded(tests.get(key) or [], f"its {key}") for key in ("inputs", "outputs"))
    if not isinstance(inputs, list | tuple) or not isinstance(outputs, list | tuple) or len(inputs) != len(outputs):
        raise ValueError("its inputs and outputs must be lists of the same length")
    listed = _decoded(tests.get("test_cases") or tests.get("official_tests") or [], "its test_cases")
    cases = []
    for each in [*zip(inputs, outputs, strict=True), *(listed.values() if isinstance(listed, Mapping) else listed)]:
        if isinstance(each, list | tuple) and len(each) == 2:
            each = {"input": each[0], "output": each[1]}
        if not isinstance(each, Mapping) or not {"input", "output"} <= each.keys():
            raise ValueError(f"a test case needs an input and an output: {each!r:.80}")
        if function := each.get("fn_name") or tests.get("fn_name"):
            cases.append(_call_case(str(function), each["input"], each["output"]))
        elif "function" in str(each.get("type") or each.get("testtype")):
            raise ValueError("its tests call a function, but give no fn_name")
        else:
            stdin, expected = _text(each["input"]), _text(each["output"])
            run = Run("binary" if language == "cpp" else "script", stdin, output_bytes=4 * len(expected) + 2**20)
            cases.append(Case(run, expected))
    return cases or [Case(run) for run in assert_runs(tests)]


def _call_case(function: str, arguments: Any, output: Any) -> Case:
    if isinstance(arguments, str):
        arguments = [_decoded(line, "an argument") for line in arguments.split("\n") if line.strip()]
        accepted = [_decoded(output, "an output")]
    else:  # APPS mostly wraps the result in a list
        accepted = [output, *output] if isinstance(output, list | tuple) and len(output) == 1 else [output]
    if not isinstance(arguments, list | tuple):
        raise ValueError(f"a call's input must be a list of arguments, not {arguments!r:.80}")
    expected = json.dumps(accepted)
    run = Run("call", json.dumps(arguments), (function,), output_bytes=4 * len(expected) + 2**20)
    return Case(run, json.loads(expected))


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):  # APPS has some as lists of lines
        return "".join(_text(line).removesuffix("\n") + "\n" for line in value)
    if not isinstance(value, str | int | float):
        raise ValueError(f"a test's input and output must be text, not {value!r:.80}")
    return str(value).replace("\r\n", "\n")


def _with_subtasks(tests: Mapping[str, Any], cases: list[Case], language: str) -> tuple[list[Case], list[Subtask]]:
    """A subtask brings its own cases, or lists positions among the problem's. Without any, all tests form one."""
    subtasks, shared = [], len(cases)
    for each in _decoded(tests.get("subtasks", []), "its subtasks"):
        own = _cases({"fn_name": tests.get("fn_name"), **each}, language)
        listed = list(each.get("tests") or ())
        if not (own or listed) or not all(type(index) is int and 0 <= index < shared for index in listed):
            raise ValueError("a subtask needs test_cases of its own, or tests: positions of test cases, from 0")
        points = next((_amount(each, key, {"": 1}) for key in ("points", "score") if each.get(key) is not None), 1.0)
        subtasks.append(Subtask(points, (*listed, *range(len(cases), len(cases) + len(own)))))
        cases = cases + own
    if not subtasks:
        return cases, [Subtask(1.0, tuple(range(shared)))]
    if not any(subtask.points for subtask in subtasks):
        raise ValueError("its subtasks are worth no points")
    # Timeouts in one subtask must not cancel the tests of another.
    groups = (str([index in subtask.cases for subtask in subtasks]) for index in range(len(cases)))
    return [replace(case, run=replace(case.run, group=next(groups))) for case in cases], subtasks


def _amount(fields: Mapping[str, Any], key: str, units: Mapping[str, float]) -> float:
    """A number with an optional unit, or 0 if there is none. Of a range such as TACO's `1 - 2 seconds`, the top."""
    text = str(fields.get(key, 0)).strip().lower()
    if match := re.fullmatch(r"(?:[\d.]+ ?- ?)?((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?) *([a-z]*)", text[:100]):
        unit = match[2] if match[2] in units else match[2].removesuffix("s")
        if unit in units and math.isfinite(amount := float(match[1]) * units[unit]):
            return amount
    raise ValueError(f"its {key} must be a number from 0 up, not {fields[key]!r:.80}")
