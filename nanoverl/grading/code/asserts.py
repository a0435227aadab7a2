"""Read tests that are Python source: HumanEval's `test` and MBPP's `test_list`."""

import builtins
import re
import symtable
import sys
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from nanoverl.grading.code.sandbox.jobs import Run

_RUNS_SOMETHING = re.compile(r"^(?:(?:assert|for|while|if|with|try)\b|[\w.]+\(|\w.*; *assert\b)", re.MULTILINE)
warnings.filterwarnings("ignore", module="<tests>")  # old data sets are full of invalid escapes


def assert_runs(tests: Mapping[str, Any]) -> list[Run]:
    """A run for each test, whose arguments are the names that it takes from the program."""
    entry_point = tests.get("entry_point") or ""
    setup = [*_texts(tests.get("test_imports")), *_texts(tests.get("test_setup_code"))]
    sources = []
    for source in _texts(tests.get("test_list")) or _texts(tests.get("test")):
        if "def check(" in source and "\ncheck(" not in source and entry_point:
            source += f"\ncheck({entry_point})"
        elif "def check(" in source and source.count("check(") == 1:
            raise ValueError("its test defines check(), but there is no entry_point to give it")
        sources.append("\n".join([*setup, source]))
        if not _RUNS_SOMETHING.search(source) or not re.search("assert|raise", sources[-1]):
            raise ValueError(f"this test asserts nothing: {source[:80]!r}")

    text = "\n".join(sources)
    free = {name for source in sources for name in _free_names(source) if not name.startswith("__")}
    # MBPP's tests count on the solution's imports. They get the real modules.
    modules = {name for name in free & sys.stdlib_module_names if re.search(rf"\b{name}\.", text)}
    names = {name for name in free - modules if name == entry_point or not hasattr(builtins, name)}
    names = names or free - modules  # the function is named like a built-in, such as `sum`
    if sources and not names:
        raise ValueError("its tests never use the program")
    imports = "".join(f"import {name}\n" for name in sorted(modules))
    return [Run("asserts", imports + source, tuple(sorted(names)), output_bytes=2**24) for source in sources]


def _texts(value: Any) -> list[str]:
    values = [value] if isinstance(value, str) else list(value or ())
    if not all(isinstance(each, str) for each in values):
        raise ValueError("its asserts must be text")
    return [textwrap.dedent(each.replace("\r\n", "\n")) for each in values if each.strip()]


def _free_names(source: str) -> set[str]:
    try:
        table = symtable.symtable(source, "<tests>", "exec")
    except SyntaxError as error:
        raise ValueError(f"a test is not valid Python: {error}") from None
    own = {each.get_name() for each in table.get_symbols() if each.is_assigned() or each.is_imported()}
    return set(_global_names(table)) - own


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _global_names(child)
