"""The `refocal` command. Each command is a module that imports its machinery only as it runs."""

import signal
import sys
from collections.abc import Sequence

from refocal.errors import INTERRUPTED

_interruptions: list[int] = []


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, and returns the exit code."""
    try:
        if arguments is None and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, _interrupt)
        from refocal.cli import app  # Here, as it takes long enough to be interrupted.

        return app.main(arguments)
    except BaseException as error:
        # A library that is interrupted as it loads may raise another error in its place.
        if not (_interruptions or isinstance(error, KeyboardInterrupt)):
            raise
        print("Interrupted.", file=sys.stderr)
        return INTERRUPTED


def _interrupt(number: int, _frame: object) -> None:
    _interruptions.append(number)
    raise KeyboardInterrupt
