"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches


def nearest(wrong: str, names: Iterable[str]) -> str | None:
    """The closest name to a typo, or to a name that lacks its unit."""
    choices, lowered = list(names), wrong.lower()
    extended = [name for name in choices if name.startswith(f"{lowered}_")]
    return next(iter(extended or get_close_matches(lowered, choices, n=1)), None)


def suggest(wrong: str, names: Iterable[str]) -> str:
    """A sentence that gives the nearest name, or else all of them."""
    choices = sorted(names)
    if best := nearest(wrong, choices):
        return f"Did you mean {best!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none."
