"""The error through imperfect optics with `aberrations` on auto and on none, and the fit's cost."""

import sys
import time
from pathlib import Path

import numpy as np
import tifffile
from harness import DATA, OIL, main
from scipy import ndimage, optimize

import refocal

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from wave_optics import Lens, cell, clouds, nucleus, recorded

WIDEFIELD = {"name": "widefield", **OIL}
SHAPE = 40, 112, 112
MIXED = {"zernike": {3: -0.03, 5: 0.07, 7: 0.05, 9: 0.03, 12: 0.07}}
"""0.12 waves RMS."""
SIGMA_UM = np.array([0.2, 0.08, 0.08])


def error(restored, emitters):
    """The smoothed relative error, at the best gain, axial shift and axial stretch."""
    voxel, volume = (
        np.abs(restored.voxel_um),
        restored.volume[:: int(np.sign(restored.voxel_um[0]))],
    )
    sigma = np.maximum(SIGMA_UM / voxel, 0.8)
    found = ndimage.gaussian_filter(volume.astype(float), sigma).reshape(len(volume), -1)

    def shares(size, at):
        return np.maximum(1 - np.abs(np.arange(size)[:, None] - at), 0)

    def layer(depth):
        _, y, x, counts = emitters[emitters[:, 0] == depth].T
        down, across = shares(SHAPE[1], y / voxel[1]), shares(SHAPE[2], x / voxel[2])
        return ndimage.gaussian_filter((down * counts) @ across.T, sigma[1:]).ravel()

    depths = np.unique(emitters[:, 0])
    layers = np.array([layer(depth) for depth in depths])
    squares, products, power = layers @ layers.T, found @ layers.T, np.sum(found**2)

    def distance(placement):
        planes = placement[0] + placement[1] * (depths - depths.mean()) / voxel[0]
        mix = ndimage.gaussian_filter1d(shares(SHAPE[0], planes), sigma[0], axis=0)
        return np.sqrt(1 - np.sum(mix * products) ** 2 / power / np.sum(mix @ squares * mix))

    starts = [(middle, stretch) for middle in np.arange(5, 35, 0.5) for stretch in (0.9, 1, 1.1)]
    return optimize.minimize(distance, min(starts, key=distance), method="Nelder-Mead").fun


def compared(truth, microscope=WIDEFIELD, peak=2000, specimen=cell):
    """`truth` has the simulator's keys in which the optics are not the stated ones."""
    is_confocal = microscope["name"] == "confocal"
    voxel, first, deepest = (0.24, 0.1, 0.1), -1, 6
    if is_confocal:
        voxel, first, deepest = (0.15, 0.06, 0.06), -0.5, 4
    elif microscope["immersion_index"] == 1:
        voxel, first, deepest = (0.6, 0.2, 0.2), -4, 14
    emitters = specimen((0.2, deepest), SHAPE[2] * voxel[2], seed=1)
    stated = {"mountant": microscope["sample_index"], "excitation_um": 0.488 * is_confocal}
    stated |= {"na": microscope["na"], "immersion": microscope["immersion_index"]}
    image = recorded(Lens(**stated | truth).stack(emitters, SHAPE, voxel, first), peak)
    errors = {}
    for word in "none", "auto":
        restored = refocal.restore(
            image, microscope=microscope | {"aberrations": word}, voxel_um=voxel
        )
        errors[word] = error(restored, emitters)
    return errors


def widefield(_):
    """1.4 NA oil, stated to look into water, at a peak of 2,000 counts."""
    return {
        "perfect": compared({}),
        "mixed": compared(MIXED),
        "spherical": compared({"zernike": {12: -0.12}}),
        "mountant 1.43": compared({"mountant": 1.43}),
        "0.88 of the NA": compared({"na": 1.232}),
    }


def others(_):
    """Dim, matched and confocal stacks."""
    matched = WIDEFIELD | {"sample_index": 1.515}
    confocal = WIDEFIELD | {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
    stacks = {"dim": (WIDEFIELD, 150), "matched": (matched, 2000), "confocal": (confocal, 300)}
    return {
        name: {"perfect": compared({}, *keys), "mixed": compared(MIXED, *keys)}
        for name, keys in stacks.items()
    }


def air(_):
    """0.75 NA air into water, where spherical aberration can turn the placement."""
    keys = {"microscope": WIDEFIELD | {"na": 0.75, "immersion_index": 1.0}}
    return {
        "perfect": compared({}, **keys),
        "spherical": compared({"zernike": {12: -0.1}}, **keys),
    }


def smooth(_):
    """Specimens without spots, through perfect optics."""
    return {each.__name__: compared({}, specimen=each) for each in (clouds, nucleus)}


def record_of(folder, image, voxel_um, microscope, iterations=1, **placed):
    tifffile.imwrite(folder / "stack.tif", image, imagej=True, metadata={"axes": "ZYX"})
    keys = {
        "input": {"path": folder / "stack.tif", "voxel_um": voxel_um, **placed},
        "microscope": microscope,
        "solver": {"name": "map", "weight": 0.001, "iterations": iterations},
        "output": folder / "result.ome.tif",
    }
    return refocal.load_recipe(refocal.run(keys, overwrite=True)[0].record_path)


def beads(folder):
    """The astigmatism (terms 3 and 5) in each half of the real astigmatic beads."""
    if DATA is None:
        return {}
    air = WIDEFIELD | {"na": 0.85, "immersion_index": 1, "sample_index": 1, "emission_nm": 520}
    stack = tifffile.imread(DATA / "stacks/beads-astigmatic.tif")
    halves = [*np.array_split(stack, 2, axis=1), *np.array_split(stack, 2, axis=2)]
    figures = {}
    for name, half in zip(("top", "bottom", "left", "right"), halves, strict=True):
        found = record_of(folder, half, [0.2, 0.127, 0.127], air).microscope.build()
        figures[name] = [found.given_aberrations.zernike.get(j, 0) for j in (3, 5)]
    return figures


def cost(folder):
    """Geometry and optics at 64 x 512 x 512 through the mixed aberration, in `map` iterations."""
    voxel = 0.24, 0.1, 0.1
    light = Lens(**MIXED).stack(cell((0.2, 10), 12.8), (64, 128, 128), voxel, -1)
    image = recorded(np.pad(light, ((0, 0), (0, 384), (0, 384)), "symmetric"), 2000)

    def seconds(aberrations, iterations, **placed):
        started = time.process_time()
        microscope = WIDEFIELD | {"aberrations": aberrations}
        record = record_of(folder, image, list(voxel), microscope, iterations, **placed)
        return time.process_time() - started, record.microscope.build().aberrations

    told = {"first_focus_um": -1, "z_direction": "into-sample"}
    seconds("none", 1, **told)  # This loads the libraries and plans the transforms.
    both, found = seconds("auto", 1)
    fit = both - seconds(found, 1, **told)[0]
    iteration = (seconds("none", 11, **told)[0] - seconds("none", 1, **told)[0]) / 10
    return {"fit, processor seconds": fit, "in iterations": fit / iteration}


if __name__ == "__main__":
    main(__doc__, widefield, others, air, smooth, beads, cost)
