"""Assembling the commands, and turning their failures into messages and exit codes."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated

import typer
from pydantic_core import ValidationError

from refocal.cli.output import say, tell
from refocal.errors import INTERRUPTED, RefocalError

COMMANDS = [
    "run",
    "init",
    "check",
    "compare",
    "simulate",
    "psf",
    "align",
    "plugins",
    "schema",
]
"""The commands, in the order of `--help`. Each is a function in a module of the same name."""

MISTAKE = 2


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, by default this process's, and returns the exit code."""
    if arguments is None:
        # Imports make many objects and no garbage. Searching them costs a small run a tenth.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    words = list(map(str, sys.argv[1:] if arguments is None else arguments))
    logger, handler = logging.getLogger("refocal"), _Warnings()
    logger.addHandler(handler)
    try:
        _application(words[0] if words else None)(words or ["--help"], prog_name="refocal")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            tell("Interrupted.")
        return int(stop.code or 0)
    except (RefocalError, OSError) as error:
        tell(f"error: {error}")
        return MISTAKE
    except ValidationError as error:  # A value that was derived from the input, not written.
        for mistake in error.errors():
            tell(f"error: {'.'.join(map(str, (error.title, *mistake['loc'])))}: {mistake['msg']}")
        return MISTAKE
    except MemoryError:
        tell("error: out of memory. Lower memory_gb, or close other programs.")
        return MISTAKE
    finally:
        logger.removeHandler(handler)
    return 0


class _Warnings(logging.Handler):
    """Prints each warning once, though every position of a file may give rise to it."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            tell(f"warning: {message}")


def _application(wanted: str | None) -> typer.Typer:
    """The Typer application. A built-in command is loaded alone, as imports cost time."""
    application = _new_application()
    application.callback()(_refocal)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        application.command(name)(getattr(import_module(f"refocal.cli.{name}"), name))
    if wanted not in (*COMMANDS, "--version"):
        for name, function in plugin_commands(wanted).items():
            application.command(name)(function)
    return application


def _new_application() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def plugin_commands(wanted: str | None = None) -> dict[str, Callable[..., None]]:
    """The plugins' usable commands. It is an error if several plugins claim the wanted one."""
    from refocal.components.registry import installed

    catalogue, working = installed().commands(), {}
    if wanted in catalogue.claims:
        catalogue[wanted]
    for name, function in catalogue.usable.items():
        with installed().blaming(catalogue.claims[name][function], f"has an unusable {name}"):
            if name in COMMANDS:
                raise ValueError("refocal has a command of that name")
            trial = _new_application()
            trial.command(name)(function)
            typer.main.get_command(trial)
            working[name] = function
    return working


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        say(f"refocal {version('refocal')}")
        raise typer.Exit


def _refocal(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Restores 3-D fluorescence images with the right physics. Try: refocal run demo"""
