"""Changes the C++ that a user's template printed, so that tools name its kernels and its lines."""

import os
import re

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


def float_literal(value: float) -> str:
    """Nine digits tell any two floats apart."""
    return f"{float(f'{value:.9g}')!r}F"


def camel_case(name: str) -> str:
    """This makes RowNorm of row_norm."""
    return name.title().replace("_", "")


def with_launch_renamed(text: str, old: str, new: str) -> str:
    """Renames a __global__ function of the text, unless another use of its name could break.

    Nothing calls such a function with parentheses, so a call or a member is something else.
    """
    code = _TOKEN.sub(lambda token: token["word"] or " " * len(token[0]), text)
    defined = {m.start(1) for m in re.finditer(rf"__global__[^;{{}}]*?\b({old})\s*\(", code)}
    others = rf"(?:\.|->|::)\s*(?:template\s+)?({old})\b|\b({old})\s*\("
    kept = {m.start(m.lastindex or 0) for m in re.finditer(others, code)} - defined
    is_variable = re.search(rf"\b(?!return\b)\w+[\s*&]+{old}\s*[=;,)[{{]", code)
    is_unclear = re.search(
        rf"::\s*{old}\b(?!\s*\()|\b{old}\s*<[^<>;]*>\s*\(|define\s+{old}\b", code
    )
    if not defined or is_unclear or (is_variable and kept):
        return text
    return _TOKEN.sub(lambda t: new if t["word"] == old and t.start() not in kept else t[0], text)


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
