"""Light-sheet images, summed emitter by emitter from plane waves, with none of refocal's code."""

import numpy as np

NA, INDEX, WAVELENGTH_UM, FWHM_UM = 1.1, 1.333, 0.52, 1.2
SHEET = {
    "name": "light-sheet",
    "na": NA,
    "immersion_index": "water",
    "sample_index": "water",
    "emission_nm": 520,
    "sheet_fwhm_um": FWHM_UM,
}
VOXEL_UM = 0.3, 0.104, 0.104
RAYS = 96


def views_um(planes, step_um, skew):
    """Where pixel (0, 0) of each plane looks, as rows of z, y and x."""
    angle = np.radians(skew["angle_deg"] if skew else 90)
    way = np.array([np.sin(angle), 0, 0])
    way[1 if skew and skew["along"] == "y" else 2] = np.cos(angle)
    return np.outer(step_um * np.arange(planes), way)


def scanned(emitters, shape, skew=None, voxel_um=VOXEL_UM, offset_um=0, astigmatism=0, coma=0):
    """The expected counts from rows of z, y, x and counts. The aberrations are ANSI 5 and 8."""
    across = (np.arange(RAYS) + 0.5) * 2 / RAYS - 1
    v, u = np.meshgrid(across, across, indexing="ij")
    squared = np.minimum(u**2 + v**2, 1)
    waves = astigmatism * 6**0.5 * (u**2 - v**2) + coma * 8**0.5 * (3 * squared - 2) * u
    pupil = (squared < 1) * np.exp(2j * np.pi * waves)
    k, axial = 2 * np.pi / WAVELENGTH_UM, np.sqrt(INDEX**2 - NA**2 * squared)
    period_um = WAVELENGTH_UM * RAYS / (2 * NA)
    scale = voxel_um[1] * voxel_um[2] / period_um**2 / np.sum(squared < 1)
    image = np.zeros(shape)
    for plane, view in zip(image, views_um(shape[0], voxel_um[0], skew), strict=True):
        for *position, counts in emitters:
            z, *lateral = position - view
            sheet = 0.5 ** ((2 / FWHM_UM) ** 2 * ((z - offset_um) ** 2 - offset_um**2))
            if sheet < 1e-4:
                continue
            y, x = (
                pixel * np.arange(size) - at
                for pixel, size, at in zip(voxel_um[1:], shape[1:], lateral, strict=True)
            )
            rows, columns = (  # The sum of waves repeats, so only one period of it is taken.
                np.exp(1j * k * NA * np.outer(own, across)) * (abs(own) < period_um / 2)[:, None]
                for own in (y, x)
            )
            field = rows @ (pupil * np.exp(1j * k * axial * z)) @ columns.T
            plane += counts * sheet * scale * np.abs(field) ** 2
    return image


def beads(count, shape, skew=None, voxel_um=VOXEL_UM, seed=0, counts=5000):
    """Emitters off the grid, well inside what a scan sees."""
    random = np.random.default_rng(seed)
    plane, *pixel = (random.uniform(0.15, 0.85, (count, 3)) * np.subtract(shape, 1)).T
    positions = np.outer(plane, views_um(2, voxel_um[0], skew)[1])
    positions[:, 1:] += np.transpose(pixel) * voxel_um[1:]
    return np.column_stack([positions, counts * random.uniform(0.6, 1.4, count)])


def noisy(image, background=10, seed=0):
    return np.random.default_rng(seed).poisson(image + background).astype(np.uint16)
