"""Let asserts in one process use a program in another.

Plain values are copied, and rebuilt from built-in types. Any other object stays with the program, and the asserts get
a `Remote` that equals only itself. So no comparison runs the program's code, and its process never holds a test.
"""

import builtins
import contextlib
import importlib
import json
import operator
import os
from collections import deque
from collections.abc import Callable, KeysView, Mapping
from typing import Any, BinaryIO

_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, bytes, bytearray)}
_NUMBERS = {"Fraction": "fractions", "Decimal": "decimal", "complex": "builtins"}
_OPERATIONS: dict[str, Callable] = {
    "call": lambda function, /, *args, **kwargs: function(*args, **kwargs),
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    **{function.__name__: function for function in (getattr, setattr, iter, next, len, bool, str)},
}


def encode(value: Any, refer: Callable[[Any], int]) -> Any:
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, int) and value.bit_length() > 64:  # decimal text has a length limit
        return ["int", hex(value)]
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, Mapping):
        return ["dict", [[encode(part, refer) for part in pair] for pair in value.items()]]
    if isinstance(value, KeysView):
        return ["keys", [encode(key, refer) for key in value]]
    for name, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [name, [encode(item, refer) for item in value]]
    if _NUMBERS.get(type(value).__name__) == type(value).__module__:
        return [type(value).__name__, str(value)]
    return ["object", refer(value)]


def decode(data: Any, resolve: Callable[[int], Any]) -> Any:
    if not isinstance(data, list):
        return data
    kind, content = data
    if kind == "int":
        return int(content, 16)
    if kind == "object":
        return resolve(content)
    if kind in _NUMBERS:
        return getattr(importlib.import_module(_NUMBERS[kind]), kind)(content)
    if kind == "dict":
        return {decode(key, resolve): decode(value, resolve) for key, value in content}
    items = [decode(item, resolve) for item in content]
    return dict.fromkeys(items).keys() if kind == "keys" else _COLLECTIONS[kind](items)


def look_up(namespace: dict[str, Any], name: str) -> Any:
    if name in namespace:
        return namespace[name]
    if hasattr(namespace.get("Solution"), name):
        return getattr(namespace["Solution"](), name)
    raise NameError(f"the program does not define {name}")


def serve_calls(namespace: dict[str, Any], requests: BinaryIO, replies: BinaryIO) -> None:
    objects: dict[int, Any] = {}
    operations = _OPERATIONS | {"look_up": lambda name: look_up(namespace, name)}

    def refer(value: Any) -> int:
        objects[id(value)] = value
        return id(value)

    for line in requests:
        operation, args, kwargs = decode(json.loads(line), objects.__getitem__)
        try:
            reply = encode([None, operations[operation](*args, **kwargs), args], refer)
        except Exception as error:
            kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
            reply = encode([kind.__name__, str(error), []], refer)
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def run_asserts(source: str, namespace: dict[str, Any], names: list[str], replies_in: int, requests_out: int) -> None:
    """Only `names` are taken from the program, so it can't replace `abs` or `math.isclose` under the asserts."""
    requests, replies = open(requests_out, "wb"), open(replies_in, "rb")  # noqa: SIM115
    remotes: dict[int, Remote] = {}

    def ask(operation: str, /, *args: Any, **kwargs: Any) -> Any:
        request = json.dumps(encode([operation, args, kwargs], _number_of))
        try:
            requests.write(request.encode() + b"\n")
            requests.flush()
            reply = json.loads(replies.readline())
            raised, result, after = decode(reply, lambda number: remotes.setdefault(number, Remote(number, ask)))
            error = raised and getattr(builtins, raised)
            # SystemExit would end the asserts early, and a stray StopIteration a loop over them.
            if error and (not issubclass(error, Exception) or (error is StopIteration and operation != "next")):
                raise TypeError(raised)
        except Exception:
            if not os.fstat(2).st_size:  # else the program has said why
                os.write(2, b"the program ended without returning")
            os._exit(1)  # no `except` in a test may pass over that
        if error:
            raise error.__new__(error, result)
        for mine, theirs in zip(args, after, strict=False):
            _copy_changes(mine, theirs)
        return result

    ask("bool", None)  # a program that fails to load fails even the asserts that don't use it
    for name in names:
        with contextlib.suppress(NameError):
            namespace[name] = ask("look_up", name)
    try:
        exec(compile(source, "<tests>", "exec"), namespace)
    except AssertionError as error:
        raise AssertionError(_failed_line(source, error)) from None


def _failed_line(source: str, error: AssertionError) -> str:
    trace, line = error.__traceback__, 1
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == "<tests>" else line
        trace = trace.tb_next
    return source.split("\n")[line - 1].strip()


def _copy_changes(mine: Any, theirs: Any) -> None:
    """Show the asserts what a function did to its argument."""
    if isinstance(mine, list | dict | set | deque) and type(mine) is type(theirs) and mine != theirs:
        mine.clear()
        (mine.extend if isinstance(mine, list | deque) else mine.update)(theirs)


def _number_of(value: Any) -> int:
    if not isinstance(value, Remote):
        raise TypeError(f"a test can't pass a {type(value).__name__} to the program")
    return vars(value)["_number"]


class Remote:
    def __init__(self, number: int, ask: Callable):
        vars(self).update(_number=number, _ask=ask)


def _forwarded(operation: str) -> Callable:
    return lambda self, /, *args, **kwargs: self._ask(operation, self, *args, **kwargs)


for _operation in _OPERATIONS:
    setattr(Remote, f"__{_operation}__", _forwarded(_operation))
