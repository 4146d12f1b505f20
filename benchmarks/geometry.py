"""The error with the z direction, first focus and background on auto, against a run told them."""

import numpy as np
import tifffile
from harness import DATA, OIL, main
from scipy.ndimage import shift

import refocal

WIDEFIELD = {"name": "widefield", **OIL, "aberrations": "none"}
CONFOCAL = WIDEFIELD | {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
AIR = WIDEFIELD | {"na": 0.8, "immersion_index": 1.0}
DENSER = WIDEFIELD | {"na": 1.2, "immersion_index": 1.333, "sample_index": 1.47}
CASES = {  # Microscope, focus step, pixel, shallowest focus, and the specimen's depths.
    "at the coverslip": (WIDEFIELD, 0.24, 0.1, -1, [0.1, 6]),
    "inside a thick specimen": (WIDEFIELD, 0.24, 0.1, 8, [0, 24]),
    "a layer 20 um deep": (WIDEFIELD, 0.24, 0.1, 22, [18, 24]),
    "35 um deep": (WIDEFIELD, 0.24, 0.1, 40, [26, 45]),
    "air into water": (AIR, 0.5, 0.2, 15, [15, 55]),
    "water into glycerol": (DENSER, 0.3, 0.16, 5, [3, 20]),
    "confocal": (CONFOCAL, 0.15, 0.06, 10, [6, 17]),
}
GAIN, OFFSET, STRAY = 2.2, 100, 10


def error(restored, truth):
    """Plane for plane, at the best small shift: a wrong first focus only moves the origin."""
    voxel = np.abs(restored.voxel_um)
    moved = (shift(restored.volume, (z, 0, 0), order=1) for z in np.linspace(-1, 1, 9))
    return min(refocal.smoothed_error(volume, truth, voxel) for volume in moved)


def compared(image, truth_of, first_focus_um, z_direction, background, **keys):
    keys = keys | {"solver": "dv-em", "correct_light_loss": True}
    told = refocal.restore(
        image, first_focus_um=first_focus_um, z_direction=z_direction, background=background, **keys
    )
    found, truth = refocal.restore(image, **keys), truth_of(told)
    return {
        "right direction": str(found.acquisition.z_direction == z_direction),
        "first focus off by, um": found.acquisition.first_focus_um - first_focus_um,
        "error, told": error(told, truth),
        "error, auto": error(found, truth),
    }


def simulated(folder):
    """The bright stack runs into the sample and the dim one out of it."""
    figures = {}
    for name, (microscope, step, pixel, focus, depths) in CASES.items():
        for peak, direction in (3000, "into-sample"), (200, "toward-coverslip"):
            place = {
                "voxel_um": [step, pixel, pixel],
                "first_focus_um": focus + 39 * step * (direction != "into-sample"),
                "z_direction": direction,
            }
            simulate = {
                "specimen": {"name": "cell", "depths_um": depths},
                "shape": [40, 112, 112],
                "peak_counts": GAIN * peak,
                "background_counts": GAIN * STRAY,
                "offset_counts": OFFSET,
                "gain": GAIN,
                "seed": 11,
            }
            recipe = {"input": {"simulate": simulate, **place}, "microscope": microscope}
            stack = refocal.simulate(refocal.load_recipe(recipe))
            figures[f"{name}, {peak} photons"] = compared(
                stack.image,
                lambda _, stack=stack: stack.truth(),
                background=OFFSET + GAIN * STRAY,
                microscope=microscope,
                **place,
            )
    return figures


def cell(folder):
    """Another simulator's stack, from emitters that lie off the grid."""
    if DATA is None:
        return {}
    emitters = np.load(DATA / "simulated" / "cell-emitters.npy")

    def truth_of(told):
        canvas = refocal.Canvas.regular(told.origin_um, told.voxel_um, told.volume.shape)
        return canvas.add_points(emitters[:, :3], emitters[:, 3]).volume

    image = tifffile.imread(DATA / "simulated" / "cell.tif")
    keys = {"microscope": WIDEFIELD, "voxel_um": [0.24, 0.1, 0.1]}
    return compared(image, truth_of, -1.0, "into-sample", 10, **keys)


if __name__ == "__main__":
    main(__doc__, simulated, cell)
