"""Dark frames, flat fields and backgrounds that are given as images."""

import numpy as np

from refocal.camera.noise import Raw
from refocal.camera.settings import Camera
from refocal.errors import RefocalError
from refocal.io import read_volume
from refocal.io.image_source import ImageSource, wrap_array
from refocal.model.geometry import Floats, Shape


def camera_image(
    camera: Camera, key: str, source: ImageSource | Raw, shape: Shape, per_plane: bool = False
) -> Floats:
    """An image for frames of this shape, with axes (1, z or 1, y, x). Repeats are averaged."""
    try:
        named: ImageSource = wrap_array(source)
        image = read_volume(named, deltavision_rows=camera.deltavision_rows)[0]
    except RefocalError as error:
        raise RefocalError(f"{key}: {error}") from error
    name = named.name
    if image.shape[-2:] != shape[1:]:
        raise RefocalError(
            f"{key}: {name} measures {' x '.join(map(str, image.shape))}, but the input's planes "
            f"are {shape[1]} x {shape[2]}. Record it with the same camera region and binning."
        )
    if not np.isfinite(image).all():
        raise RefocalError(f"{key}: {name} has pixels that are NaN or infinite. Fill them in.")
    if not (per_plane and len(image) == shape[0]):
        image = image.mean(axis=0, keepdims=True, dtype=np.float64)
    return image[None].astype(np.float32, copy=False)
