"""Light sheets: a real lattice stack beside cudaDecon and deconwolf, and the cost of a long scan.

REFOCAL_LATTICE names the folder `tests/test_data` of pycudadecon 0.5.1's source archive. Times are
of whole processes, with each tool's FFT plans cached if it has run before.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import tifffile
from harness import main, run, timed
from scipy import ndimage, signal

import refocal

SKEW = {"angle_deg": 31.5, "along": "x"}
STEP_UM, PIXEL_UM, BACKGROUND = 0.3, 0.1, 98
VOXEL_UM = STEP_UM * np.sin(np.radians(31.5)), PIXEL_UM, PIXEL_UM
SHEAR_PX = STEP_UM * np.cos(np.radians(31.5)) / PIXEL_UM
STEADY = slice(15, 78)
"""The planes that are scored: the stage swings before them, and cudaDecon's result ends after."""
SPOTS, SPOT_REACH = 100, np.array([7, 7, 7])
DESKEW = f"""
import numpy, scipy.ndimage, sys, tifffile
raw = tifffile.imread(sys.argv[1]).astype("float32") - {BACKGROUND}
wide = numpy.pad(raw, ((0, 0), (0, 0), (0, round({SHEAR_PX} * len(raw)))))
planes = [scipy.ndimage.shift(p, (0, {SHEAR_PX} * z), order=1) for z, p in enumerate(wide)]
tifffile.imwrite("deskewed.tif", numpy.maximum(planes, 0))
"""
SHEET = {"name": "light-sheet", "na": 1.1, "emission_nm": 520, "sheet_fwhm_um": 1.2}
SHEET |= {"immersion_index": "water", "sample_index": "water", "aberrations": "none"}
NO_DATA = "not run: REFOCAL_LATTICE does not name the folder of the lattice stack"


def lattice_recipe(data):
    scan = {"voxel_um": [STEP_UM, PIXEL_UM, PIXEL_UM], "skew": SKEW}
    return {
        "input": {"path": str(data / "im_raw.tif"), **scan},
        "microscope": {"name": "measured", "path": str(data / "psf.tif"), "voxel_um": [0.1] * 3},
    }


def lattice_folder():
    return Path(folder).absolute() if (folder := os.environ.get("REFOCAL_LATTICE")) else None


def offset(volume, other):
    """Where the first's detail lies from the second's, in voxels."""
    one, two = (each[STEADY] - ndimage.gaussian_filter(each[STEADY], 2) for each in (volume, other))
    match = signal.correlate(one, two, "same", "fft")
    peak = np.array(np.unravel_index(match.argmax(), match.shape))
    before, here, after = (match[*(peak + way * np.eye(3, dtype=int)).T] for way in (-1, 0, 1))
    return peak - np.array(match.shape) // 2 + (after - before) / (4 * here - 2 * (before + after))


def scores(volume, deskewed):
    """The spots' median widths, and the grain between them. The raw stack says where each is."""
    smooth = ndimage.gaussian_filter(deskewed, 1)
    spots = smooth - ndimage.gaussian_filter(deskewed, 3)
    is_peak = spots == ndimage.maximum_filter(spots, 2 * SPOT_REACH + 1)
    peaks = np.argwhere(is_peak[STEADY, 8:-8, 8:-8]) + np.array([STEADY.start, 8, 8])
    widths = []
    for peak in peaks[np.argsort(-spots[*peaks.T])][:SPOTS]:
        box = volume[*map(slice, peak - SPOT_REACH, peak + SPOT_REACH + 1, strict=True)]
        widths.append(refocal.widths_um(box - np.median(box), VOXEL_UM))
    is_even = (ndimage.maximum_filter(spots, 7) < 3) & (smooth > 10)
    is_even[: STEADY.start] = is_even[STEADY.stop :] = False
    grain = (volume - ndimage.gaussian_filter(volume, 2))[is_even]
    return {
        "widths_um": np.nanmedian(widths, axis=0).tolist(),
        "grain_over_level": grain.std() / volume[is_even].mean(),
        "grain_over_spots": grain.std() / np.quantile(volume[STEADY], 0.999),
    }


def lattice(folder):
    """A default run on the real stack, and its place, sharpness and noise beside cudaDecon's."""
    if not (data := lattice_folder()):
        return NO_DATA
    cost, record = run(folder, lattice_recipe(data))
    ours = tifffile.imread(folder / "volume.ome.tif")
    theirs, deskewed = (tifffile.imread(data / f"im_{n}.tif") for n in ("decon", "deskewed"))
    common = (*map(slice, np.min([ours.shape, theirs.shape], axis=0)),)
    ours, theirs, deskewed = ours[common], theirs[common], deskewed[common] - np.float32(BACKGROUND)
    volumes = {"deskewed": deskewed, "cudaDecon": theirs, "refocal": ours}
    return {
        **cost._asdict(),
        "iterations": record["iterations"],
        "offset_from_cudaDecon": offset(ours, theirs).tolist(),
        "offset_from_its_deskewed_input": offset(ours, deskewed).tolist(),
        **{name: scores(volume, deskewed) for name, volume in volumes.items()},
    }


def lattice_deconwolf(folder):
    """Deskewing that stack, then deconwolf's 50 iterations. The aim is half of this time."""
    if not (data := lattice_folder()) or not shutil.which("dw"):
        return NO_DATA + ", or dw is not on the path"
    (psf,) = refocal.load_recipe(lattice_recipe(data)).microscope.build().stacks(VOXEL_UM)
    tifffile.imwrite(folder / "psf.tif", psf / psf.sum())  # Ours: cleaned, and trimmed.
    deskewing = timed(sys.executable, "-c", DESKEW, data / "im_raw.tif", folder=folder)
    iterations = os.environ.get("REFOCAL_PEER_ITERATIONS", 50)
    options = "--threads", refocal.cpu().threads, "--iter", iterations, "--float"
    cost = timed("dw", *options, "deskewed.tif", "psf.tif", folder=folder)
    return {"seconds": deskewing.seconds + cost.seconds, "peak_gb": cost.peak_gb}


def long_scan(folder):
    """20 iterations on planes of 128 x 128. Time and memory should follow their number."""
    figures = {}
    for planes in 250, 1000:
        counts = np.random.default_rng(0).poisson(100, (planes, 128, 128)).astype(np.uint16)
        tifffile.imwrite(folder / "scan.tif", counts)
        scan = {"voxel_um": [0.3, 0.104, 0.104], "skew": SKEW, "background": 10}
        keys = {"input": {"path": "scan.tif", **scan}, "microscope": SHEET}
        cost, record = run(folder, keys | {"solver": {"name": "dv-em", "iterations": 20}})
        figures[planes] = cost._asdict() | {
            "predicted_gb": record["predicted_memory_gb"],
            "result_gb": 4e-9 * np.prod(list(record["shape"].values())),
        }
    return figures


if __name__ == "__main__":
    main(__doc__, lattice, lattice_deconwolf, long_scan)
