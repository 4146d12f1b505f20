"""The hooks. A plugin is a module that implements some, in the entry-point group `refocal`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import pluggy

from refocal.comparison.figure import Figure
from refocal.contracts.operator import Operator
from refocal.contracts.prior import Prior
from refocal.contracts.psf import PsfModel
from refocal.contracts.solver import Solver
from refocal.simulation.specimen import Specimen

hookspec = pluggy.HookspecMarker("refocal")
hookimpl = pluggy.HookimplMarker("refocal")


@hookspec
def refocal_psf_models() -> Sequence[type[PsfModel]]:  # type: ignore[empty-body]
    """Classes for a recipe's `microscope`."""


@hookspec
def refocal_operators() -> Sequence[type[Operator[Any]]]:  # type: ignore[empty-body]
    """Classes for a recipe's `operator`."""


@hookspec
def refocal_solvers() -> Sequence[type[Solver]]:  # type: ignore[empty-body]
    """Classes for a recipe's `solver`."""


@hookspec
def refocal_priors() -> Sequence[type[Prior]]:  # type: ignore[empty-body]
    """Classes for a recipe's `solver.prior`."""


@hookspec
def refocal_specimens() -> Sequence[type[Specimen]]:  # type: ignore[empty-body]
    """Classes for a recipe's `input.simulate.specimen`."""


@hookspec
def refocal_figures() -> Sequence[type[Figure]]:  # type: ignore[empty-body]
    """Classes for a recipe's `figures`."""


@hookspec
def refocal_commands() -> Sequence[Callable[..., None]]:  # type: ignore[empty-body]
    """Functions, annotated for Typer, that become commands under their own names."""


@hookspec
def refocal_recipes() -> Sequence[Path]:  # type: ignore[empty-body]
    """Recipe files that `refocal run` knows by their stems."""
