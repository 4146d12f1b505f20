"""Times the light-field path, with pyolaf in the same run.

    python benchmarks/light_field.py [PART ...] [--json FILE]

Each part starts with an empty PSF cache. For `ant-leg`, REFOCAL_ANT_LEG names the folder
napari_lf/examples/antleg of the napari-lf 0.1.7 wheel.
"""

import contextlib
import io
import os
import time
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
import yaml
from harness import DEVICE, LIGHT_FIELD, main, run

import refocal

OIL = {"magnification": 60, "na": 1.4, "immersion_index": 1.515, "sample_index": 1.515}
PLANES = {"start": -40, "stop": 40, "step": 5}
SERIES_FRAMES = 16


def recipe(folder, specimen, lenslets, pixels=15, microscope=LIGHT_FIELD, **operator):
    """A recipe for a frame that is simulated now, outside any timing."""
    keys = {
        "microscope": microscope,
        "operator": {"z_um": PLANES, "supersample": 8, "pixels_per_lenslet": pixels} | operator,
        "solver": {"name": "rl", "iterations": 30},
        "device": DEVICE,
    }
    simulation = {
        "specimen": specimen,
        "shape": [1, lenslets * pixels, lenslets * pixels],
        "operator": {"supersample": 2},
        "background_counts": 5,
    }
    os.environ["REFOCAL_CACHE"] = str(folder / "simulation")
    frame = refocal.simulate(refocal.load_recipe(keys | {"input": {"simulate": simulation}})).image
    tifffile.imwrite(folder / "frame.tif", frame[0].astype(np.uint16))
    os.environ["REFOCAL_CACHE"] = str(folder / "cold")
    return keys | {"input": {"path": str(folder / "frame.tif"), "background": 5}}


def summary(cost, record):
    predicted = {"predicted_gb": record["predicted_memory_gb"], "stages": record["seconds"]}
    return cost._asdict() | predicted


def solving(keys, frames=1):
    """The seconds of the set-up, and the median seconds of an iteration for each frame."""
    loaded = refocal.load_recipe(keys)
    psf, device = loaded.microscope.build(), refocal.select_device(loaded.device)
    operator, frame = loaded.build_operator(psf), tifffile.imread(keys["input"]["path"])
    acquisition, one = refocal.Acquisition((1, *frame.shape)), np.ones((1, 1, 1, 1), np.float32)
    started = time.perf_counter()
    imaging = operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)
    recorded = refocal.Measurement(np.tile(frame * one, (frames, 1, 1, 1)), 5 * one, one)
    problem = refocal.Problem.of(imaging, operator.preprocessor(psf, acquisition).apply(recorded))
    set_up, ends = time.perf_counter() - started, []
    for _ in islice(loaded.build_solver().steps(problem), 8):
        device.wait()
        ends.append(time.perf_counter())
    return set_up, float(np.median(np.diff(ends))) / frames


def pyolaf(folder, frame, supersample=3):
    """The same two figures for pyolaf's plain update, without its anti-aliasing filter."""
    from pyolaf import geometry, lf, project

    optics = {
        "gridType": "reg",
        "focus": "single",
        "plenoptic": 1,
        "uLensMask": 1,
        "M": 20,
        "NA": 0.5,
        "ftl": 200_000,
        "n": 1.33,
        "WaveLength": 0.525,
        "fm": 2500,
        "lensPitch": 125,
        "pixelPitch": 125 / 15,
        "tube2mla": 0,
        "mla2sensor": 0,
    }
    (folder / "camera.yaml").write_text(yaml.safe_dump(optics))
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        started = time.perf_counter()
        camera = geometry.LFM_setCameraParams(folder / "camera.yaml", 15)
        centres, resolution, *_ = geometry.LFM_computeGeometryParameters(
            camera, np.empty(0), [-40, 40], 5, supersample, imgSize=frame.shape
        )
        forward, backward = lf.LFM_computeLFMatrixOperators(camera, resolution, centres)
        set_up, ends = time.perf_counter() - started, [time.perf_counter()]
        pixels, voxels = np.array(frame.shape), np.array(frame.shape) // 15 * supersample
        volume = np.ones((*voxels, 17), np.float32)
        for _ in range(3):
            shared = centres, resolution
            image = project.LFM_forwardProject(forward, volume, *shared, pixels, camera["range"])
            ratio = (frame / (image + 5)).astype(np.float32)
            volume *= project.LFM_backwardProject(backward, ratio, *shared, voxels, camera["range"])
            ends.append(time.perf_counter())
    return set_up, float(np.median(np.diff(ends)))


def peer(folder):
    """41 x 41 lenslets into 17 x 615 x 615 voxels. The aim is 0.18 of pyolaf's iteration."""
    keys = recipe(folder, {"name": "beads", "count": 12}, 41, supersample=15)
    ours, theirs = solving(keys), pyolaf(folder, tifffile.imread(folder / "frame.tif"))
    return {
        "set-up, s": ours[0],
        "iteration, s": ours[1],
        "pyolaf set-up at 3 voxels per lenslet, s": theirs[0],
        "pyolaf iteration at 3 voxels per lenslet, s": theirs[1],
        "share of pyolaf's iteration": ours[1] / theirs[1],
    }


def pollen(folder):
    """81 x 81 lenslets of 25 pixels into 61 x 648 x 648 voxels, and again with its PSF cached."""
    planes = {"start": -15, "stop": 15, "step": 0.5}
    keys = recipe(folder, "pollen", 81, 25, LIGHT_FIELD | OIL, z_um=planes)
    # Compiles the kernels, which an installation does once. Its planes are not the pollen's.
    run(folder, keys | {"operator": keys["operator"] | {"z_um": [0.25, 0.75]}}, "compiled")
    return {name: summary(*run(folder, keys | {"memory_gb": 8})) for name in ("cold", "warm")}


def series(folder):
    """A frame in a series against a frame alone, with the PSF cached. The aim is a half."""
    keys = recipe(folder, {"name": "beads", "count": 12}, 41)
    in_batch, alone = solving(keys, frames=8)[1], solving(keys)[1]
    frame, runs = tifffile.imread(folder / "frame.tif"), {}
    for count in (1, SERIES_FRAMES // 2, SERIES_FRAMES):
        tifffile.imwrite(folder / "frame.tif", np.stack([frame] * count), metadata={"axes": "TYX"})
        runs[count] = run(folder, keys)
    return {
        **{f"{count} frame(s)": summary(*result) for count, result in runs.items()},
        "share of a frame alone": runs[SERIES_FRAMES][0].seconds
        / SERIES_FRAMES
        / runs[1][0].seconds,
        "the same, for one iteration": in_batch / alone,
    }


def tiles(folder):
    """81 x 81 lenslets, whole and in 0.7 GB. The aim is 3% and twice the time."""
    keys = recipe(folder, {"name": "beads", "count": 300, "diameter_um": 8}, 81)
    run(folder, keys | {"solver": {"name": "rl", "iterations": 1}})
    whole, tiled = run(folder, keys, "whole"), run(folder, keys | {"memory_gb": 0.7}, "tiled")
    first, second = (tifffile.imread(folder / f"{name}.ome.tif") for name in ("whole", "tiled"))
    difference = float(np.linalg.norm(second - first) / np.linalg.norm(first))
    return {"whole": summary(*whole), "tiled": summary(*tiled), "difference": difference}


def ant_leg(folder):
    """The real 2160 x 2592 frame at its owners' settings: 50 planes, 4 voxels per lenslet."""
    if not os.environ.get("REFOCAL_ANT_LEG"):
        return {"not run": "REFOCAL_ANT_LEG is not set"}
    data = Path(os.environ["REFOCAL_ANT_LEG"]).absolute()
    os.environ["REFOCAL_CACHE"] = str(folder / "cold")
    keys = {
        "input": {"path": str(data / "light_field.png")},
        "camera": {"dark": str(data / "dark_frame.tif")},
        "microscope": LIGHT_FIELD | {"emission_nm": 510, "lenslet_focal_length_um": 2433},
        "operator": {
            "z_um": {"start": -122.5, "stop": 122.5, "step": 5},
            "supersample": 4,
            "white": str(data / "radiometry_frame.png"),
        },
        "solver": {"name": "rl", "iterations": 30},
        "device": DEVICE,
    }
    return summary(*run(folder, keys))


if __name__ == "__main__":
    main(__doc__.splitlines()[0], peer, series, tiles, pollen, ant_leg)
