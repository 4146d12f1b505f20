"""Priors: what the `map` solver adds to the likelihood."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

from refocal.arrays.device import Array
from refocal.components.component import Component
from refocal.model.problem import Problem
from refocal.model.space import Space


class Prior(Component):
    """A penalty on the specimen. Its fields are the recipe's `solver.prior` keys.

    Its methods get a block (frames, z, y, x) of the specimen's density, and the block's `Space`.
    The density is above 0 and in units of `unit_counts`. They leave it as it is.
    """

    plugin_hook = "prior", "refocal_priors"

    reach: ClassVar[int] = 1
    """The radius of `gradient`'s support, in voxels."""
    fuses: ClassVar[bool] = False
    """True lets `gradient` be compiled into one pass. It may then use only + - * /, `Space`'s
    derivatives and `volumes`, and `xp.sqrt` and `xp.ones_like`."""

    def __init_subclass__(cls, **keys: Any) -> None:
        super().__init_subclass__(**keys)
        cls.fuses = vars(cls).get("fuses", False)  # A subclass may use what its parent did not.

    @property
    def unit_counts(self) -> float | None:
        """The counts in a voxel of density 1. None is the mean, which differs by frame and tile."""
        return None

    def settle(self, problem: Problem) -> Self:
        """A copy with its automatic keys filled in, from a sample of the data."""
        return self

    @abstractmethod
    def penalty(self, density: Array, space: Space) -> Array:
        """The penalty at each voxel. The solver minimises its sum over the volume."""

    @abstractmethod
    def gradient(self, density: Array, space: Space) -> Array:
        """The gradient of that sum with respect to each voxel's content, as a new array."""

    @abstractmethod
    def stiffness(self, space: Space) -> float:
        """A bound on the penalty's curvature times the density, and on the gradient.

        The solver shortens its steps by it: too much is slow, and too little is unstable.
        """
