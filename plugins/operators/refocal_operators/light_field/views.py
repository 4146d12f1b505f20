"""A column and a row of the linear map, as in the paper's Fig. 4."""

import numpy as np

from refocal import PsfView
from refocal_operators.light_field.imaging import LightFieldImaging

OBLIQUE = 0.6
"""The pupil radius of the second pixel that is shown."""


def psf_views(imaging: LightFieldImaging) -> list[PsfView]:
    """A point's image and two pixels' back-projections, at the middle lenslet of a frame."""
    grid, device = imaging.grid, imaging.device
    middle = imaging.image_shape[1] // 2
    aside = round(OBLIQUE * min(imaging.psf.pupil_lenslets, 1) * imaging.pixels / 2)
    pixels = np.zeros((2, *imaging.image_shape), np.float32)
    pixels[0, 0, middle, middle] = pixels[1, 0, middle, middle + aside] = 1
    central, oblique = device.host(imaging.back_project(device.array(pixels)))[:, *grid.crop]

    images = []
    for z in range(len(grid.depths_um)):
        voxel = np.zeros((1, *grid.shape), np.float32)
        voxel[0][grid.crop][z, grid.crop_shape[1] // 2, grid.crop_shape[2] // 2] = 1
        images.append(device.host(imaging.project(device.array(voxel)))[0, 0])
    pixel_um = imaging.psf.lenslet_um / imaging.pixels
    spacing_um = (grid.voxel_um[0], pixel_um, pixel_um)
    return [
        PsfView("point", "The image of a point, at each depth", np.array(images), spacing_um),
        PsfView("central-pixel", "Back-projection of a central pixel", central, grid.voxel_um),
        PsfView("oblique-pixel", "Back-projection of an oblique pixel", oblique, grid.voxel_um),
    ]
