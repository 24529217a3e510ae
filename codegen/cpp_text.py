"""Changes the C++ that a user's template printed, so that tools name its kernels and its lines."""

import os
import re
from collections.abc import Mapping

MARK = "\x00"  # Two of these enclose a line's number, and its file's path in hexadecimal.
_MARKED = re.compile(f"{MARK}(\\d+) ([0-9a-f]*){MARK}")
_NOT_CODE = (
    r'//(?:\\\n|[^\n])*|/\*.*?\*/|R"(?P<fence>[^ ()\\\n]*)\(.*?\)(?P=fence)"'
    r"""|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])*'|\#[ ]*include[^\n]*"""
)
_TOKEN = re.compile(rf"{_NOT_CODE}|(?P<word>\w+)", re.DOTALL)
_BRANCH = re.compile(r"\s*#\s*(else|elif|endif)")


def literal(text: str) -> str:
    """Spells any text as a C++ string."""
    plain = set(range(ord(" "), ord("~") + 1)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in os.fsencode(text)) + '"'


def camel_case(name: str) -> str:
    """This makes RowNorm of row_norm."""
    return name.title().replace("_", "")


def renamed(text: str, names: Mapping[str, str]) -> str:
    """Renames the functions that the text defines, unless a member may share the name."""
    code = _TOKEN.sub(lambda token: token["word"] or " ", text)
    own = {
        old: new
        for old, new in names.items()
        if re.search(rf"\bvoid\s+(\w+\s*\([^;{{}}]*?\)\s*)?{old}\s*\(", code)
        and not re.search(rf"(\.|->|::)\s*(template\s+)?{old}\b|#\s*(define|undef)\s+{old}\b", code)
    }
    return _TOKEN.sub(lambda token: own.get(token["word"], token[0]), text)


def unmarked(text: str) -> str:
    """Drops the marks of lines."""
    return _MARKED.sub("", text)


def with_line_directives(text: str, marked: str) -> str:
    """`marked` has the same lines as `text`, with marks of where their pieces came from."""
    spans = [token.span() for token in _TOKEN.finditer(text) if "\n" in token[0]]
    lines: list[str] = []
    origin = assumed = None
    start = 0
    for line, twin in zip(text.split("\n"), marked.split("\n"), strict=True):
        # Of the marks before a line's first character, the last is nearest to it.
        lead = re.match(rf"(?:\s|{_MARKED.pattern})*", twin)
        if lead is not None and lead[1] is not None:
            origin = (int(lead[1]), lead[2])
        continues = text.endswith("\\\n", 0, start) or any(a < start < b for a, b in spans)
        if origin is not None and origin != assumed and line.strip() and not continues:
            lines.append(f"#line {origin[0]} {literal(os.fsdecode(bytes.fromhex(origin[1])))}")
            assumed = origin
        lines.append(line)
        start += len(line) + 1
        # A directive in a branch that is skipped has no effect.
        assumed = None if assumed is None or _BRANCH.match(line) else (assumed[0] + 1, assumed[1])
    return "\n".join(lines)
