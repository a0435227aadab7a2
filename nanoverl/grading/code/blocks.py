"""Find the program in a response."""

import re
import textwrap

LANGUAGES = {
    "python": re.compile(r"(?:python|pypy|py) ?[\d.]*", re.IGNORECASE),
    "cpp": re.compile(r"(?:gnu )?(?:cpp|c\+\+|cxx|cc) ?\d*", re.IGNORECASE),
}


def language_named(name: str) -> str | None:
    return next((language for language, names in LANGUAGES.items() if names.fullmatch(name.strip())), None)


def fenced_blocks(text: str) -> list[tuple[str, str]]:
    """The tag and the text of each closed block. A fence may share its line with a sentence or an `<answer>` tag."""
    blocks = []
    fence = tag = ""
    lines: list[str] = []
    for line in text.replace("\r\n", "\n").split("\n"):
        before, ticks, after = line.partition("```")
        info = after.lstrip("`")
        ticks += after[: len(after) - len(info)]
        named = next(iter(info.split()), "")
        alone = not before.strip()
        if not fence or (alone and ticks == fence and language_named(info)):  # or the last block was never closed
            if ticks and "`" not in info and (alone or not named or language_named(info)):
                fence, tag, lines = ticks, named, []
        elif len(ticks) >= len(fence) and (alone or info.strip() in ("", "</answer>")) and not info[:1].isalpha():
            blocks.append((tag, textwrap.dedent("\n".join([*lines, before]))))
            fence = ""
        else:
            lines.append(line)
    return blocks


def last_program(text: str, language: str) -> str | None:
    """The last block in the language. An untagged one, often a sample of output, counts only if there is none."""
    blocks = fenced_blocks(text)
    found = [code for tag, code in blocks if language_named(tag) == language]
    found = found or [code for tag, code in blocks if not tag]
    return found[-1] if found and found[-1].strip() else None
