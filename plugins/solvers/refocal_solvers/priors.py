"""The built-in priors. Each is convex and grows in proportion to the specimen, as the likelihood
does, so a weight does not depend on the data's scale.
"""

from abc import abstractmethod
from collections.abc import Iterable

from pydantic import Field

from refocal import Array, Prior, Space


class GoodsRoughness(Prior):
    """Good's roughness, the squared slope over the density: smooth where there is little light."""

    name = "goods-roughness"

    def penalty(self, density: Array, space: Space) -> Array:
        return 4 * _plus_squares(0 * density, space.slopes(space.xp.sqrt(density)).values())

    def gradient(self, density: Array, space: Space) -> Array:
        root = space.xp.sqrt(density)
        curvature = space.divergence(space.slopes(root))
        root *= -0.25
        return curvature / root

    def stiffness(self, space: Space) -> float:
        return 2 * space.bound


class _Norm(Prior):
    """The length of a vector of derivatives, rounded off near 0."""

    rounding: float = Field(
        0.2,
        ge=1e-3,
        le=10,
        description="Changes below this share of the density, from one voxel to the next, are "
        "penalised by their square. Less keeps edges sharper, and converges more slowly.",
    )

    @abstractmethod
    def _derivatives(self, density: Array, space: Space) -> Iterable[Array]: ...

    def penalty(self, density: Array, space: Space) -> Array:
        floor = self.rounding * density
        return space.xp.sqrt(_plus_squares(floor**2, self._derivatives(density, space))) - floor

    def _normalise(self, density: Array, derivatives: Iterable[Array], space: Space) -> Array:
        """Turns derivatives into the penalty's slopes by them, and returns that by the density."""
        parts = [self.rounding * density, *derivatives]
        inverse = 1 / space.xp.sqrt(_plus_squares(parts[0] * parts[0], parts[1:]))
        for part in parts:
            part *= inverse
        parts[0] -= 1
        parts[0] *= self.rounding
        return parts[0]


class TotalVariation(_Norm):
    """Total variation, the slope's length: even regions with sharp edges."""

    name = "total-variation"

    def gradient(self, density: Array, space: Space) -> Array:
        slopes = space.slopes(density)
        gradient = self._normalise(density, slopes.values(), space)
        gradient -= space.divergence(slopes)
        return gradient

    def stiffness(self, space: Space) -> float:
        return space.bound / self.rounding + self.rounding

    def _derivatives(self, density: Array, space: Space) -> Iterable[Array]:
        return space.slopes(density).values()


class Hessian(_Norm):
    """The Frobenius norm of the second derivatives: filaments and membranes without staircases."""

    name = "hessian"
    reach = 2

    def gradient(self, density: Array, space: Space) -> Array:
        second = _second_derivatives(density, space)
        gradient = self._normalise(density, second.values(), space)
        flows = {axis: space.slope(second[axis, axis], axis) for axis in space.axes}
        for (first, other), mixed in second.items():
            if first != other:
                mixed *= _BOTH_WAYS
                flows[first] += space.outflow(mixed, other)
        gradient += space.divergence(flows)
        return gradient

    def stiffness(self, space: Space) -> float:
        return space.bound**2 / self.rounding + self.rounding

    def _derivatives(self, density: Array, space: Space) -> Iterable[Array]:
        return _second_derivatives(density, space).values()


class Sparsity(Prior):
    """The total light, which is the L1 norm: few bright points, and a dark background."""

    name = "sparsity"
    reach = 0

    def penalty(self, density: Array, space: Space) -> Array:
        return density

    def gradient(self, density: Array, space: Space) -> Array:
        return space.xp.ones_like(density)

    def stiffness(self, space: Space) -> float:
        return 1.0


_BOTH_WAYS = 2**0.5
"""A mixed derivative stands twice in the Hessian."""


def _second_derivatives(density: Array, space: Space) -> dict[tuple[int, int], Array]:
    second = {}
    for axis, slope in space.slopes(density).items():
        for other in space.axes:
            if other > axis:
                second[axis, other] = space.slope(slope, other)
                second[axis, other] *= _BOTH_WAYS
        second[axis, axis] = space.outflow(slope, axis)
    return second


def _plus_squares(total: Array, parts: Iterable[Array]) -> Array:
    for part in parts:
        total += part * part
    return total
