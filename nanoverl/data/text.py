"""Opens a file whatever its compression, encoding and line ends."""

import bz2
import codecs
import gzip
import io
import logging
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from nanoverl.errors import InputError

log = logging.getLogger(__name__)

_COMPRESSIONS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"BZh9": bz2.open, b"\xfd7zXZ": lzma.open}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
# What Excel's plain "CSV" means outside western Europe and the Americas.
_CODE_PAGES = ["cp1251", "gb18030", "cp932", "cp949", "cp950", "cp1253", "cp1255", "cp1256", "cp874"]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Save the data to a file, and name that.")
        with path.open("rb") as raw:
            start = raw.peek(8)
            opener = next((opener for magic, opener in _COMPRESSIONS.items() if start.startswith(magic)), None)
            yield opener(raw) if opener else raw
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.") from None


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[IO[str]]:
    encoding = encoding or _detect_encoding(path)
    with open_bytes(path) as file:
        try:
            text = io.TextIOWrapper(file, "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding)
        except LookupError:
            raise InputError(f"{encoding!r} is not an encoding. Give one such as utf-8, cp1252 or gbk.") from None
        try:
            yield text
        except UnicodeError as error:
            raise InputError(f"{path} is not {encoding} text ({error}). Name its encoding with --encoding.") from None


def _detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        block = file.read(1 << 20)
        if marked := next((name for mark, name in _MARKS.items() if block.startswith(mark)), None):
            return marked
        for name, high_bytes in (("utf-16-le", block[1:200:2]), ("utf-16-be", block[0:200:2])):
            if high_bytes.count(0) > len(high_bytes) / 2:
                return name
        # The whole file is checked first, since its only accent may be on the last line.
        decoder, lines_before, had_utf8 = codecs.getincrementaldecoder("utf-8")(), 0, False
        while block:
            try:
                had_utf8 |= not decoder.decode(block, final=len(block) < 1 << 20).isascii()
            except UnicodeDecodeError as error:
                lenient = block.decode(errors="replace")
                faults = lenient.count("\ufffd")
                if had_utf8 or len(re.findall(r"[^\x00-\x7f\ufffd]", lenient)) >= max(faults, 1):
                    line = lines_before + block.count(b"\n", 0, error.start) + 1
                    raise InputError(
                        f"{path} is UTF-8, but line {line} is not. Retype that line, or give --encoding."
                    ) from None
                return _guess_code_page(path, block)
            lines_before += block.count(b"\n")
            block = file.read(1 << 20)
    return "utf-8"


def _guess_code_page(path: Path, block: bytes) -> str:
    from charset_normalizer import from_bytes

    # Western text has single accents among ASCII letters, too few for statistics; other scripts come in runs.
    runs = re.findall(rb"[\x80-\xff]+", block)
    if sum(len(run) for run in runs if len(run) > 2) < sum(map(len, runs)) / 3:
        # Mac Roman keeps its accented letters where Windows has rare signs, or nothing.
        is_mac = re.search(rb"[\x81\x8d\x8f\x90\x9d]|[a-z][\x87-\x8a\x8e\x9f]", block)
        encoding = "mac_roman" if is_mac else "cp1252"
    elif best := from_bytes(b" ".join(re.findall(rb"[\x80-\xff][\x40-\xff]*", block)), cp_isolation=_CODE_PAGES).best():
        encoding = best.encoding
    else:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or name its encoding with --encoding.")
    example = re.search(r".{0,20}[^\x00-\x7f].{0,20}", block.decode(encoding, errors="replace"))
    log.warning(
        f"{path} is not UTF-8. It was read as {encoding}, which gives {example[0].strip() if example else ''!r}. "
        "If that looks wrong, name its encoding with --encoding."
    )
    return encoding
