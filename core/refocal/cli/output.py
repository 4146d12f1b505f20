"""Text for the terminal. It is never read as markup, and a path is never broken across lines."""

import os
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str = "") -> None:
    """Prints a result on standard output."""
    encoding = sys.stdout.encoding or "utf-8"  # A log's may lack the letters of a file's name.
    try:
        print(_escaped(text).encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # A reader such as `head` has seen enough, which is no file's fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(text: str) -> None:
    """Prints a warning or an error on standard error."""
    print(_escaped(text), file=sys.stderr)


def table(title: str, rows: Iterable[Sequence[object]]) -> None:
    """Prints a heading with aligned rows under it, or nothing if there are no rows."""
    cells = [[str(cell) for cell in row] for row in rows]
    if not cells:
        return
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    say(title)
    for row in cells:
        say("  " + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip())
    say()


def _escaped(text: str) -> str:
    # Names come from files, and could otherwise steer the terminal.
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)
