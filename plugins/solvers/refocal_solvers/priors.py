"""The built-in priors. No weight depends on the data's scale: each penalty grows in proportion to
the specimen, as the likelihood does, or is measured against a level that does.
"""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field

from refocal import Array, Auto, Prior, Problem, Space

KNEE = 0.3
"""The slope of the density's root at which adaptive roughness starts to give way."""
FIRM, YIELDING = 2.0, 38.0
"""The weights of its quadratic and its saturating part. Without the first, a bright bead would
shrink to one voxel. Their sum makes it want about the same weight as Good's roughness."""


class AdaptiveRoughness(Prior):
    """Good's roughness that gives way at bright detail, where the photons can be trusted."""

    name = "adaptive-roughness"
    fuses = True

    level_counts: Annotated[float, Field(ge=1e-30, le=1e30)] | Auto = Field(
        "auto",
        description="What an ordinary voxel of the result holds. Detail that stands out from it is "
        "smoothed less. auto is the mean of a bright window.",
    )

    @property
    def unit_counts(self) -> float | None:
        return None if self.level_counts == "auto" else self.level_counts

    def settle(self, problem: Problem) -> Self:
        if self.level_counts != "auto":
            return self
        level = float(problem.device.xp.mean(problem.uniform_estimate()[:, *problem.grid.crop]))
        return self.but(level_counts=float(f"{level:.4g}") or 1.0)

    def penalty(self, density: Array, space: Space) -> Array:
        squares = _squares(space.slopes(space.xp.sqrt(density)).values(), 0 * density)
        return FIRM * squares + YIELDING * 2 * KNEE * (space.xp.sqrt(squares + KNEE**2) - KNEE)

    def gradient(self, density: Array, space: Space) -> Array:
        root = space.xp.sqrt(density)
        slopes = space.slopes(root)
        squares = _squares(slopes.values(), None if slopes else 0 * root)
        squares += KNEE**2
        scale = -YIELDING * KNEE / space.xp.sqrt(squares)
        scale -= FIRM
        for slope in slopes.values():
            slope *= scale
        return space.divergence(slopes) / root

    def stiffness(self, space: Space) -> float:
        return (FIRM + YIELDING) / 2 * space.bound


class GoodsRoughness(Prior):
    """Good's roughness, the squared slope over the density: smooth where there is little light."""

    name = "goods-roughness"
    fuses = True

    def penalty(self, density: Array, space: Space) -> Array:
        return 4 * _squares(space.slopes(space.xp.sqrt(density)).values(), 0 * density)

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

    def _length(self, density: Array, squares: Array, space: Space) -> Array:
        floor = self.rounding * density
        return space.xp.sqrt(squares + floor * floor) - floor

    def _length_slopes(self, density: Array, squares: Array, space: Space) -> tuple[Array, Array]:
        """How `_length` grows with the density, and with half of `squares`, which it overwrites."""
        by_density = self.rounding**2 * density
        squares += by_density * density
        by_squares = 1 / space.xp.sqrt(squares)
        by_density *= by_squares
        by_density -= self.rounding
        return by_density, by_squares


class TotalVariation(_Norm):
    """Total variation, the slope's length: even regions with sharp edges."""

    name = "total-variation"
    fuses = True

    def penalty(self, density: Array, space: Space) -> Array:
        return self._length(density, _squares(space.slopes(density).values()), space)

    def gradient(self, density: Array, space: Space) -> Array:
        slopes = space.slopes(density)
        gradient, scale = self._length_slopes(density, _squares(slopes.values()), space)
        for slope in slopes.values():
            slope *= scale
        gradient -= space.divergence(slopes)
        return gradient

    def stiffness(self, space: Space) -> float:
        return space.bound / self.rounding + self.rounding


class Hessian(_Norm):
    """The Frobenius norm of the second derivatives: filaments and membranes without staircases."""

    name = "hessian"
    reach = 2
    fuses = True

    def penalty(self, density: Array, space: Space) -> Array:
        *_, squares = _second_derivatives(density, space)
        return self._length(density, squares, space)

    def gradient(self, density: Array, space: Space) -> Array:
        pure, mixed, squares = _second_derivatives(density, space)
        gradient, scale = self._length_slopes(density, squares, space)
        flows = {}
        for axis in space.axes:
            pure[axis] *= scale
            flows[axis] = space.slope(pure.pop(axis), axis)
        scale *= 2
        for axes in list(mixed):
            mixed[axes] *= scale
            flows[axes[0]] += space.outflow(mixed.pop(axes), axes[1])
        gradient += space.divergence(flows)
        return gradient

    def stiffness(self, space: Space) -> float:
        return space.bound**2 / self.rounding + self.rounding


class Sparsity(Prior):
    """The total light, which is the L1 norm: few bright points, and a dark background."""

    name = "sparsity"
    reach = 0
    fuses = True

    def penalty(self, density: Array, space: Space) -> Array:
        return density

    def gradient(self, density: Array, space: Space) -> Array:
        return space.xp.ones_like(density)

    def stiffness(self, space: Space) -> float:
        return 1.0


def _second_derivatives(
    density: Array, space: Space
) -> tuple[dict[int, Array], dict[tuple[int, int], Array], Array]:
    """The pure and the mixed second derivatives, and the Hessian's squared Frobenius norm."""
    pure, mixed = {}, dict[tuple[int, int], Array]()
    for axis in space.axes:
        slope = space.slope(density, axis)
        mixed |= {(axis, other): space.slope(slope, other) for other in space.axes if other > axis}
        pure[axis] = space.outflow(slope, axis)
    squares = _squares(mixed.values())
    squares *= 2
    return pure, mixed, _squares(pure.values(), squares)


def _squares(parts: Iterable[Array], total: Array = None) -> Array:
    """The sum of the parts' squares, added in place to any `total`. It is 0 for no parts."""
    squares = (part * part for part in parts)
    total = next(squares, 0.0) if total is None else total
    for square in squares:
        total += square
    return total
