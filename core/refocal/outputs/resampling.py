"""Moving a volume between the written parts of two grids, keeping its counts and its place."""

import numpy as np

from refocal.model.canvas import Canvas
from refocal.model.geometry import Floats, Grid


def have_same_voxels(one: Grid, other: Grid) -> bool:
    """Whether two grids differ only in their margins."""
    ours, theirs = ((*each.origin_um, *each.voxel_um) for each in (one, other))
    return one.crop_shape == other.crop_shape and np.allclose(ours, theirs, atol=1e-6)


def resampled(volume: Floats, source: Grid, target: Grid) -> Floats:
    if source == target or have_same_voxels(source, target):
        return volume
    return Canvas.written(target).add_cells(volume, Canvas.written(source).axes).volume
