"""Times the light-field path, with pyolaf in the same run.

    python benchmarks/light_field.py [PART ...] [--ant-leg FOLDER] [--json FILE]

Runs are whole processes of the installed command, and each part starts with an empty PSF cache.
"""

import argparse
import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import tifffile
import yaml

import refocal

MICROSCOPE = {
    "name": "light-field",
    "magnification": 20,
    "na": 0.5,
    "immersion_index": 1.33,
    "sample_index": 1.33,
    "emission_nm": 525,
    "lenslet_pitch_um": 125,
    "lenslet_focal_length_um": 2500,
}
OIL = {"magnification": 60, "na": 1.4, "immersion_index": 1.515, "sample_index": 1.515}
PLANES = {"start": -40, "stop": 40, "step": 5}
SERIES_FRAMES = 16


def recipe(folder, specimen, lenslets, pixels=15, microscope=MICROSCOPE, **operator):
    """A recipe for a frame that is simulated now, outside any timing."""
    keys = {
        "microscope": microscope,
        "operator": {"z_um": PLANES, "supersample": 8, "pixels_per_lenslet": pixels} | operator,
        "solver": {"name": "rl", "iterations": 30},
        "device": os.environ.get("REFOCAL_DEVICE", "cpu"),
    }
    simulation = {
        "specimen": specimen,
        "shape": [1, lenslets * pixels, lenslets * pixels],
        "operator": {"supersample": 2},
        "background_counts": 5,
    }
    frame = refocal.simulate(refocal.load_recipe(keys | {"input": {"simulate": simulation}})).image
    tifffile.imwrite(folder / "frame.tif", frame[0].astype(np.uint16))
    os.environ["REFOCAL_CACHE"] = str(folder / "cold")
    return keys | {"input": {"path": str(folder / "frame.tif"), "background": 5}}


def run(folder, keys, name="volume"):
    """The seconds of one `refocal run`, and its record."""
    path = folder / f"{name}.yaml"
    path.write_text(yaml.safe_dump(keys | {"output": f"{name}.ome.tif"}))
    command = [Path(sys.executable).with_name("refocal"), "run", path]
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - started
    return seconds, yaml.safe_load((folder / f"{name}.run.yaml").read_text())["record"]


def summary(seconds, record):
    kept = {key: value for key, value in record.items() if "memory" in key or "seconds" in key}
    return {"whole run, s": seconds, **kept}


def solving(keys, frames=1):
    """The seconds of the set-up, and the median seconds of an iteration for each frame."""
    loaded = refocal.load_recipe(keys)
    psf, device = loaded.microscope.build(), refocal.select_device(loaded.device)
    operator, frame = loaded.build_operator(psf), tifffile.imread(keys["input"]["path"])
    acquisition, one = refocal.Acquisition((1, *frame.shape)), np.ones((1, 1, 1, 1), np.float32)
    started = time.perf_counter()
    imaging = operator.imaging(psf, acquisition, operator.grid(psf, acquisition), device)
    recorded = refocal.Measurement(np.tile(frame * one, (frames, 1, 1, 1)), 5 * one, one)
    problem = refocal.Problem.of(imaging, operator.prepare(psf, acquisition, recorded))
    set_up, ends = time.perf_counter() - started, []
    for _ in islice(loaded.build_solver().steps(problem), 8):
        device.wait()
        ends.append(time.perf_counter())
    return set_up, float(np.median(np.diff(ends))) / frames


def pyolaf(folder, frame, supersample=3):
    """The same two figures for pyolaf's plain update, without its anti-aliasing filter."""
    from pyolaf import geometry, lf, project

    optics = {
        **{"gridType": "reg", "focus": "single", "plenoptic": 1, "uLensMask": 1},
        **{"M": 20, "NA": 0.5, "ftl": 200_000, "n": 1.33, "WaveLength": 0.525},
        **{"fm": 2500, "lensPitch": 125, "pixelPitch": 125 / 15, "tube2mla": 0, "mla2sensor": 0},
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


def peer(folder, options):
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


def pollen(folder, options):
    """81 x 81 lenslets of 25 pixels into 61 x 648 x 648 voxels. The aim is 120 s and 8 GB."""
    planes = {"start": -15, "stop": 15, "step": 0.5}
    keys = recipe(folder, "pollen", 81, 25, MICROSCOPE | OIL, z_um=planes)
    return summary(*run(folder, keys | {"memory_gb": 8}))


def series(folder, options):
    """A frame in a series against a frame alone, with the PSF cached. The aim is a half."""
    keys = recipe(folder, {"name": "beads", "count": 12}, 41)
    in_batch, alone = solving(keys, frames=8)[1], solving(keys)[1]
    frame, runs = tifffile.imread(folder / "frame.tif"), {}
    for count in (1, SERIES_FRAMES // 2, SERIES_FRAMES):
        tifffile.imwrite(folder / "frame.tif", np.stack([frame] * count), metadata={"axes": "TYX"})
        runs[count] = run(folder, keys)
    return {
        **{f"{count} frame(s)": summary(*result) for count, result in runs.items()},
        "share of a frame alone": runs[SERIES_FRAMES][0] / SERIES_FRAMES / runs[1][0],
        "the same, for one iteration": in_batch / alone,
    }


def tiles(folder, options):
    """81 x 81 lenslets, whole and in 0.5 GB. The aim is 3% and twice the time."""
    keys = recipe(folder, {"name": "beads", "count": 300, "diameter_um": 8}, 81)
    run(folder, keys | {"solver": {"name": "rl", "iterations": 1}})
    whole, tiled = run(folder, keys, "whole"), run(folder, keys | {"memory_gb": 0.5}, "tiled")
    first, second = (tifffile.imread(folder / f"{name}.ome.tif") for name in ("whole", "tiled"))
    difference = float(np.linalg.norm(second - first) / np.linalg.norm(first))
    return {"whole": summary(*whole), "tiled": summary(*tiled), "difference": difference}


def ant_leg(folder, options):
    """The real 2160 x 2592 frame at its owners' settings: 50 planes, 4 voxels per lenslet."""
    if options.ant_leg is None:
        return {"not run": "--ant-leg names napari_lf/examples/antleg of the napari-lf 0.1.7 wheel"}
    data = options.ant_leg.absolute()
    keys = {
        "input": {"path": str(data / "light_field.png")},
        "camera": {"dark": str(data / "dark_frame.tif")},
        "microscope": MICROSCOPE | {"emission_nm": 510, "lenslet_focal_length_um": 2433},
        "operator": {
            "z_um": {"start": -122.5, "stop": 122.5, "step": 5},
            "supersample": 4,
            "white": str(data / "radiometry_frame.png"),
        },
        "solver": {"name": "rl", "iterations": 30},
        "device": os.environ.get("REFOCAL_DEVICE", "cpu"),
    }
    return summary(*run(folder, keys))


PARTS = {part.__name__.replace("_", "-"): part for part in (peer, series, tiles, pollen, ant_leg)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--ant-leg", type=Path, help="The folder with the ant's leg.")
    parser.add_argument("--json", type=Path, help="Also write the figures here.")
    parser.add_argument("--keep", type=Path, help="Work in this new folder, and leave it.")
    options, figures = parser.parse_args(), {}
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.parts or PARTS:
            folder = (options.keep or Path(scratch)).absolute() / name
            folder.mkdir(parents=True)
            os.environ["REFOCAL_CACHE"] = str(folder / "cache")
            figures[name] = PARTS[name](folder, options)
            print(f"# {PARTS[name].__doc__}\n{yaml.safe_dump({name: figures[name]}, sort_keys=False)}")
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
