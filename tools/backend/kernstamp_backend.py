"""The build backend: scikit-build-core, with its progress on the terminal."""

from typing import Any

from scikit_build_core import build
from terminal_progress import shown


def build_wheel(*arguments: Any, **named: Any) -> Any:
    with shown():
        return build.build_wheel(*arguments, **named)


def build_editable(*arguments: Any, **named: Any) -> Any:
    with shown():
        return build.build_editable(*arguments, **named)


def __getattr__(hook: str) -> Any:
    """The other hooks compile nothing."""
    return getattr(build, hook)
