"""Writes the files beside it with Zeiss's own library, which needs Python 3.13 or earlier.

uv run --no-project --python 3.13 --with pylibCZIrw --with scipy tests/core/io/czi/write.py
"""

from pathlib import Path

import numpy as np
from pylibCZIrw import czi
from scipy.ndimage import gaussian_filter

PIXELS = np.arange(2 * 2 * 3 * 5 * 6, dtype=np.uint16).reshape(2, 2, 3, 5, 6)


def create(name, **options):
    return czi.create_czi(str(Path(__file__).with_name(f"{name}.czi")), exist_ok=True, **options)


for name, without in ("scenes", None), ("missing", (1, 1, 2)):
    with create(name) as file:
        for scene, c, z in np.ndindex(PIXELS.shape[:3]):
            if (scene, c, z) != without:
                place = {"plane": {"C": c, "Z": z}, "scene": scene, "location": (40 * scene, -9)}
                file.write(PIXELS[scene, c, z], **place)
        file.write_metadata(
            channel_names={0: "GFP", 1: "T-PMT"}, scale_x=1e-7, scale_y=2e-7, scale_z=3e-7
        )

with create("mosaic", compression_options="zstd1:ExplicitLevel=1") as file:
    for z in range(3):
        file.write(PIXELS[0, 0, z], plane={"Z": z}, location=(-4, 2))
        file.write(PIXELS[1, 0, z], plane={"Z": z}, location=(0, 0))

with create("colour") as file:
    file.write(np.moveaxis(PIXELS[0, 0], 0, -1).astype(np.uint8))

random = np.random.default_rng(0)
points = 20_000.0 * (random.random((6, 24, 28)) < 0.004)
stack = random.poisson(gaussian_filter(points, 1.2) + 10).astype(np.uint16)
for c, level in (0, 0), (0, 3), (1, 0), (1, 3):
    with create(f"lamp-c{c}-z{level}", compression_options="zstd1:ExplicitLevel=9") as file:
        for z, plane in enumerate(stack):
            file.write(plane, plane={"C": 1 - c, "Z": z})
        file.write(np.arange(24 * 28, dtype=np.uint16).reshape(24, 28), plane={"C": c, "Z": level})
        file.write_metadata(channel_names={c: "Bright", 1 - c: "GFP"})
