"""Moving a stack onto other voxels, keeping its light."""

from collections.abc import Sequence

import numpy as np

from refocal import Floats

TAPS = 8


def resampled(stack: Floats, edges: Sequence[Floats]) -> Floats:
    """The light between these edges along each axis. Voxel i reaches from i - 0.5 to i + 0.5."""
    for axis in (2, 1, 0):
        shares = shares_between(edges[axis], stack.shape[axis])
        used = np.flatnonzero(shares.any(axis=0))
        span = slice(used[0], used[-1] + 1)
        moved = np.moveaxis(stack, axis, -1)[..., span] @ shares[:, span].T
        stack = np.moveaxis(moved, -1, axis)
    return stack


def edges_around(centre: float, reach: int, size: float = 1.0) -> Floats:
    """The edges of 2 * reach + 1 voxels of this size."""
    return centre + size * (np.arange(-reach, reach + 2) - 0.5)


def shares_between(edges: Floats, count: int) -> Floats:
    """(new voxel, old voxel): Lagrange interpolation of the running sum, then its differences."""
    whole, part = np.divmod(np.clip(edges + 0.5, 0, count), 1)
    taps = np.arange(TAPS) - TAPS // 2 + 1
    running = np.zeros((len(edges), count))
    for tap in taps:
        others = taps[taps != tap]
        weight = np.prod((part[:, None] - others) / (tap - others), axis=1)
        summed = whole + tap
        # Past an end the stack is taken as mirrored, so that the end does not ring.
        inside = np.clip(summed, 0, count)
        for length, sign in (inside, 2), (2 * inside - summed, -1):
            running += sign * weight[:, None] * (np.arange(count) < length[:, None])
    shares = np.diff(running, axis=0)
    return np.where(np.abs(shares) > 1e-9, shares, 0).astype(np.float32)
