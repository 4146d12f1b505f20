"""The hooks. A plugin is a module that implements some, in the entry-point group `refocal`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pluggy

hookspec = pluggy.HookspecMarker("refocal")
hookimpl = pluggy.HookimplMarker("refocal")


@hookspec
def refocal_psf_models() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `PsfModel`, for a recipe's `microscope`."""


@hookspec
def refocal_operators() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `Operator`, for a recipe's `operator`."""


@hookspec
def refocal_solvers() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `Solver`, for a recipe's `solver`."""


@hookspec
def refocal_priors() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `Prior`, for a recipe's `solver.prior`."""


@hookspec
def refocal_specimens() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `Specimen`, for a recipe's `input.simulate.specimen`."""


@hookspec
def refocal_figures() -> Sequence[type]:  # type: ignore[empty-body]
    """Subclasses of `Figure`, for a recipe's `figures`."""


@hookspec
def refocal_readers() -> Sequence[object]:  # type: ignore[empty-body]
    """Instances of `Reader`, for the files that a recipe names."""


@hookspec
def refocal_commands() -> Sequence[Callable[..., None]]:  # type: ignore[empty-body]
    """Functions, annotated for Typer, that become commands under their own names."""


@hookspec
def refocal_recipes() -> Sequence[Path]:  # type: ignore[empty-body]
    """Recipe files that `refocal run` knows by their stems."""
