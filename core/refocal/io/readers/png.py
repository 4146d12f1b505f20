"""PNG frames. Their resolution is a print size, never a calibration."""

from contextlib import ExitStack
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from refocal.io.recording import Pixels
from refocal.io.stored import StoredImage, by_plane


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    with Image.open(path, formats=["PNG"]) as picture:
        width, height = picture.size
        samples = 3 if picture.mode == "P" else len(picture.getbands())
        bits = 16 if any("16" in str(tile[3]) for tile in picture.tile) else 8
        picture.verify()

    def plane(_: int) -> Pixels:
        # Pillow would cut 16-bit colour down to 8 bits.
        return np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))[..., :samples]

    shape, dtype = (height, width, samples), f"uint{bits}"
    return [StoredImage("YXS", shape, dtype, by_plane(plane, shape, dtype, 3))]
