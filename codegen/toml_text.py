"""A manifest as text: its encoding, its TOML, and where its entries begin."""

import codecs
import re
import tomllib
import unicodedata
from pathlib import Path

from .errors import GeneratorError

MAX_BYTES = 1 << 20
MAX_DEPTH = 16  # parts of a dotted key, and lists or tables within one another

_HEADER = re.compile(r"\s*\[\[\s*kernels\s*\]\]")
# Strings and comments are matched whole, so that the punctuation in them does not count.
_TOKEN = re.compile(
    r'""".*?(?:"{3,5}|\Z)'
    r"|'''.*?(?:'{3,5}|\Z)"
    r'|"[^"\n]*"?'
    r"|'[^'\n]*'?"
    r"|#[^\n]*"
    r"|[][{}.,=\n]",
    re.DOTALL,
)
_MARKS = {
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
    b"": "utf-8",
}


def read(path: Path) -> bytes:
    """The file, unless it is too large."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise GeneratorError(f"cannot read the manifest: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise GeneratorError(f"a manifest may have at most {MAX_BYTES} bytes")
    return data


def decode(data: bytes) -> str:
    """Every line of the result ends in a line feed alone."""
    mark = _mark(data)
    try:
        text = data.removeprefix(mark).decode(_MARKS[mark])
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, len(mark) + error.start) + 1
        raise GeneratorError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    return re.sub(r"\r\n?", "\n", text)


def encode(text: str, like: bytes) -> bytes:
    """The result has the encoding of the file `like`, and the ending of its first line."""
    mark = _mark(like)
    ending = re.search(r"\r\n?|\n", like.decode(_MARKS[mark]))
    return mark + text.replace("\n", ending[0] if ending else "\n").encode(_MARKS[mark])


def parse(text: str) -> dict[str, object]:
    """Errors give the line."""
    _check_depth(text)
    try:
        return tomllib.loads(text)
    except ValueError as error:  # also for a number of thousands of digits
        raise GeneratorError(f"not valid TOML: {error}{_look_alike(text, error)}") from None


def entry_lines(text: str) -> list[int]:
    """The line of each [[kernels]] header, which tomllib does not keep."""
    return [number for number, line in enumerate(text.split("\n"), 1) if _HEADER.match(line)]


def _check_depth(text: str) -> None:
    """tomllib takes memory by the square of a key's parts, and stack for each level of nesting."""
    text = re.sub(r'\\[\\"]', "_", text)  # an escaped quote ends no string
    parts, depth = 1, 0
    for token in _TOKEN.finditer(text):
        match token[0]:
            case ".":
                parts += 1
            case "[" | "{":
                depth += 1
            case "]" | "}":
                depth -= 1
            case "," | "=" | "\n":
                parts = 1
        if max(parts, depth) > MAX_DEPTH:
            line = text.count("\n", 0, token.start()) + 1
            what = "a dotted key has too many parts"
            if depth > MAX_DEPTH:
                what = "lists or tables are nested too deeply"
            raise GeneratorError(f"line {line}: {what}; the limit is {MAX_DEPTH}")


def _mark(data: bytes) -> bytes:
    return next(mark for mark in _MARKS if data.startswith(mark))


def _look_alike(text: str, error: ValueError) -> str:
    """Pasted text brings spaces and quotes that look right, and are not TOML's."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    odd = next((c for c in line.partition("#")[0] if not c.isascii()), None)
    return f"; that line has a {unicodedata.name(odd, 'strange character').lower()}" if odd else ""
