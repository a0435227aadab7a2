"""Find the final answer."""

import re


def last_box(text: str) -> str | None:
    """The content of the last complete box."""
    opened, last = [], None
    for token in re.finditer(r"\\boxed\s*\{|\\.|[{}]", text):
        if token[0] == "}" and opened:
            if (start := opened.pop()) is not None:
                last = start, token.start()
        elif token[0] == "{" or token[0].startswith("\\boxed"):
            opened.append(None if token[0] == "{" else token.end())
    return text[last[0] : last[1]] if last else None
