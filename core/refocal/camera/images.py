"""Dark frames, flat fields and backgrounds that are given as images."""

from pathlib import Path

import numpy as np

from refocal.camera.noise import Raw
from refocal.camera.settings import Camera
from refocal.errors import RefocalError
from refocal.io import read_volume
from refocal.model.geometry import Floats, Shape


def camera_image(
    camera: Camera, key: str, source: Path | Raw, shape: Shape, per_plane: bool = False
) -> Floats:
    """An image for frames of this shape, with axes (1, z or 1, y, x). Repeats are averaged."""
    try:
        if isinstance(source, Path):
            image = read_volume(source, deltavision_rows=camera.deltavision_rows)[0]
        else:
            image = np.asarray(source)
    except RefocalError as error:
        raise RefocalError(f"{key}: {error}") from error
    name = source.name if isinstance(source, Path) else "the array"
    if image.ndim not in (2, 3) or image.shape[-2:] != shape[1:]:
        raise RefocalError(
            f"{key}: {name} measures {' x '.join(map(str, image.shape))}, but the input's planes "
            f"are {shape[1]} x {shape[2]}. Record it with the same camera region and binning."
        )
    if not np.isfinite(image).all():
        raise RefocalError(f"{key}: {name} has pixels that are NaN or infinite. Fill them in.")
    planes = image.reshape(-1, *shape[1:])
    if not (per_plane and len(planes) == shape[0]):
        planes = planes.mean(axis=0, keepdims=True, dtype=np.float64)
    return planes[None].astype(np.float32, copy=False)
