"""Reads the templates of users' families: their neighbours, their lines, and C++'s own braces."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jinja2
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from .cpp_text import MARK

_CAPTURING = ("call", "filter", "macro", "set")
BRACES_HINT = "Jinja2 reads {{ }} itself, so in C++ write { {1, 2} }, with spaces"


class OwnLoader(jinja2.PrefixLoader):
    """A template's name keeps its family, which PrefixLoader would drop."""

    load = jinja2.BaseLoader.load


class Environment(jinja2.Environment):
    """A template may import its neighbour by that one's own name."""

    folders: Mapping[str, Path] = {}
    # Output says where it came from, for cpp_text, within at most so many blocks that capture it.
    marked_depth: float = -1

    def is_own(self, name: str | None) -> bool:
        """Says whether the template is a user's."""
        return name is not None and name.partition("/")[0] in self.folders

    def join_path(self, template: str, parent: str) -> str:
        """A neighbour comes before a shipped template of the same name."""
        family, _, inner = parent.partition("/")
        beside = Path(inner).parent / template
        if self.is_own(parent) and (self.folders[family] / beside).is_file():
            return f"{family}/{beside}"
        return template


class OwnTemplates(Extension):
    """Filters the tokens of users' templates."""

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        """Refuses C++'s braces, and marks lines if the environment wants that."""
        assert isinstance(self.environment, Environment)
        if not self.environment.is_own(stream.name):
            yield from stream
            return
        deepest, depth = self.environment.marked_depth, 0
        family, _, inner = str(stream.name).partition("/")
        path = bytes(self.environment.folders[family] / inner).hex()

        def mark(line: int) -> str:
            return f"{MARK}{line} {path}{MARK}" if depth <= deepest else ""

        printed: list[Token] = []
        for token in stream:
            printed.append(token)
            if token.type == "block_begin":
                printed.clear()
            elif token.type == "block_end":
                depth += _capture_step(printed)
            elif token.type == "variable_begin":
                printed.clear()
                yield Token(token.lineno, "data", mark(token.lineno))
            elif token.type == "variable_end" and _is_initialiser(printed[:-1]):
                raise jinja2.TemplateSyntaxError(
                    f"this looks like C++. {BRACES_HINT}",
                    token.lineno,
                    stream.name,
                    stream.filename,
                )
            if token.type == "data":
                lines = enumerate(re.findall(r".*\n|.+", token.value), token.lineno)
                yield token._replace(value="".join(mark(n) + line for n, line in lines))
            else:
                yield token


def _capture_step(statement: Sequence[Token]) -> int:
    """Gives 1 for a statement that begins to capture text, and -1 for one that ends that."""
    word = statement[0].value
    if word == "set" and any(token.type == "assign" for token in statement):
        return 0
    return (word in _CAPTURING) - (word in [f"end{each}" for each in _CAPTURING])


def _is_initialiser(tokens: Sequence[Token]) -> bool:
    """Jinja2 would print {{1, 2}} as (1, 2), and {{0}} as 0."""
    depth = 0
    for token in tokens:
        depth += token.type in ("lparen", "lbracket", "lbrace")
        depth -= token.type in ("rparen", "rbracket", "rbrace")
        if token.type == "comma" and depth == 0:
            return True
    kinds = [token.type for token in tokens]
    is_truth = kinds == ["name"] and tokens[0].value in ("true", "false")
    return is_truth or kinds[kinds[:1] == ["sub"] :] in (["integer"], ["float"])
