"""Focal stacks: time and error beside RedLionfish and, if `dw` is on the path, deconwolf.

Times are of whole processes, with each tool's FFT plans cached. A peer gets the PSF that suits it
best: ours, from the middle of the specimen. As it knows no depths, its result is scored at the best
shift and stretch along z.
"""

import os
import shutil
import subprocess
import sys
import time

import numpy as np
import tifffile
from harness import DATA, OIL, main, run, timed
from scipy import ndimage, optimize

import refocal

PEER_PSF_SHAPE = (63, 129, 129)
REDLIONFISH = """
import sys, tifffile, RedLionfishDeconv
image, psf = (tifffile.imread(name).astype("float32") for name in sys.argv[1:3])
restored = RedLionfishDeconv.doRLDeconvolutionFromNpArrays(
    image, psf, niter=int(sys.argv[3]), method="cpu"
)
tifffile.imwrite(sys.argv[4], restored)
"""
AIR = {"na": 0.8, "immersion_index": 1.0, "sample_index": 1.33, "emission_nm": 600}
WATER = {"na": 1.2, "immersion_index": 1.333, "sample_index": 1.4, "emission_nm": 460}
SCENES = {  # optics, voxel, first focus, the specimen's depths, peak counts
    "inside a thick specimen": (OIL, [0.24, 0.1, 0.1], 8, [0.2, 26], 4000),
    "air into water, deep": (AIR, [0.6, 0.2, 0.2], 18, [32, 72], 3000),
    "water into a mountant": (WATER, [0.25, 0.1, 0.1], -1, [0.5, 12], 1000),
}


def peers():
    return ["RedLionfish", *["deconwolf"] * bool(shutil.which("dw"))]


def stack_recipe(folder, image, optics=OIL, voxel=(0.24, 0.1, 0.1), first_focus=-1):
    tifffile.imwrite(folder / "image.tif", image.astype(np.uint16))
    geometry = {
        "voxel_um": list(voxel),
        "first_focus_um": first_focus,
        "z_direction": "into-sample",
    }
    return {
        "input": {"path": str(folder / "image.tif"), "background": 10, **geometry},
        "microscope": {"name": "widefield", **optics},
    }


def write_peer_psf(folder, keys, depth):
    psf, (step, pixel, _) = refocal.load_recipe(keys).microscope.build(), keys["input"]["voxel_um"]
    z, y, x = (np.arange(size) - size // 2 for size in PEER_PSF_SHAPE)
    radii, where = np.unique(pixel * np.hypot(y[:, None], x), return_inverse=True)
    depths = np.array([depth], float)
    light = psf.intensity(psf.best_focus_um(depths) + step * z, depths, radii)[:, 0, where]
    tifffile.imwrite(folder / "psf.tif", (light / light.sum()).astype(np.float32))


def deconwolf(folder, iterations):
    threads = "--threads", str(refocal.cpu().threads)  # By itself it takes half of the cores.
    output = "--float", "--overwrite", "--out", folder / "volume.ome.tif"
    files = folder / "image.tif", folder / "psf.tif"
    return ["dw", *threads, "--iter", str(iterations), *output, *files]


def restore(tool, folder, keys, iterations):
    """The cost and the volume."""
    files = folder / "image.tif", folder / "psf.tif"
    result = folder / "volume.ome.tif"
    if tool == "refocal":
        stated = {"microscope": keys["microscope"] | {"aberrations": "none"}}  # As the peers have.
        solver = {"name": "dv-em", "iterations": iterations}
        cost, _ = run(folder, keys | stated | {"solver": solver})
    elif tool == "deconwolf":
        cost = timed(*deconwolf(folder, iterations))
    else:
        cost = timed(sys.executable, "-c", REDLIONFISH, *files, iterations, result)
    return cost, tifffile.imread(result)


def aligned_error(volume, truth, voxel_um):
    """The smoothed error at the best shift and stretch along z."""
    sigma = np.maximum(np.abs(np.divide((0.2, 0.08, 0.08), voxel_um)), 0.8)
    found, true = (
        ndimage.gaussian_filter(each, sigma, output=float).reshape(len(each), -1)
        for each in (volume, truth)
    )
    products, squares, planes = true @ found.T, found @ found.T, np.arange(len(true))
    power = np.vdot(true, true)

    def distance(how):
        at = np.clip(planes + how[0] + how[1] * np.linspace(-1, 1, len(planes)), 0, planes[-1])
        mix = np.maximum(1 - np.abs(at[:, None] - planes), 0)
        return np.sqrt(1 - np.sum(mix * products) ** 2 / power / np.sum(mix @ squares * mix))

    return distance(optimize.brute(distance, [(-3, 3)] * 2, Ns=25))


def race(folder, keys, depth, truth, voxel_um):
    """Each peer's least error, and the time that refocal takes to get below the best of them."""
    write_peer_psf(folder, keys, depth)

    def error(volume):
        return refocal.smoothed_error(volume, truth, voxel_um)

    figures = {"raw error": error(tifffile.imread(folder / "image.tif"))}

    def measure(tool, iterations):
        cost, volume = restore(tool, folder, keys, iterations)
        least = error(volume) if tool == "refocal" else aligned_error(volume, truth, voxel_um)
        return {"iterations": iterations, "error": least, "seconds": cost.seconds}

    for tool in peers():
        restore(tool, folder, keys, 1)
        ladder = (25, 50, 100, 200) if tool == "deconwolf" else (100,)
        trials = [measure(tool, iterations) for iterations in ladder]
        least = min(trial["error"] for trial in trials)
        # A peer is not charged for iterations that gain it under 3%.
        figures[tool] = next(t for t in trials if t["error"] < 1.03 * least) | {"least": least}
    best = min((figures[tool] for tool in peers()), key=lambda trial: trial["least"])
    for iterations in (4, 6, 8, 10, 12, 14, 16, 20, 30, 50, 100):
        if (trial := measure("refocal", iterations))["error"] <= best["least"]:
            figures["refocal, to that"] = trial | {
                "times faster": best["seconds"] / trial["seconds"]
            }
            break
    figures["refocal, auto"] = measure("refocal", "auto")
    cost, _ = run(folder, keys)
    default = error(tifffile.imread(folder / "volume.ome.tif"))
    figures["refocal, default"] = {"error": default, "seconds": cost.seconds}
    figures["refocal, 100"] = measure("refocal", 100)
    return figures


def whole_runs(folder, keys, depth, score):
    """refocal with everything on auto, beside deconwolf's usual 100 iterations."""
    write_peer_psf(folder, keys, depth)
    given = {key: keys["input"][key] for key in ("path", "voxel_um")}
    automatic = {"input": given, "microscope": keys["microscope"]}
    run(folder, automatic | {"solver": {"name": "map", "iterations": 4}})  # Plans and compiles.
    cost, record = run(folder, automatic)
    ours = {"seconds": cost.seconds, "peak GB": cost.peak_gb, "iterations": record["iterations"]}
    ours |= score(tifffile.imread(folder / "volume.ome.tif")) | {"stages, s": record["seconds"]}
    if "deconwolf" not in peers():
        return {"refocal": ours}
    restore("deconwolf", folder, keys, 1)
    (short, _), (long, volume) = (restore("deconwolf", folder, keys, n) for n in (4, 100))
    each = (long.seconds - short.seconds) / 96
    return {
        "refocal": ours,
        "deconwolf": {"seconds": long.seconds, "peak GB": long.peak_gb} | score(volume),
        "the run, in deconwolf's iterations": cost.seconds / each,
    }


class TiledCell(refocal.Specimen):
    """The emitters of cell.tif, three by three times, each copy turned at random."""

    name = "tiled-cell"

    def draw(self, canvas, view, random):
        emitters, side_um = np.load(DATA / "simulated/cell-emitters.npy"), 25.2
        for corner in np.ndindex(3, 3):
            across = emitters[:, random.permutation([1, 2])]
            across = np.where(random.random(2) < 0.5, across, 19.2 - across)
            places = np.column_stack([emitters[:, 0], across + side_um * np.array(corner)])
            canvas.add_points(places, emitters[:, 3])


def defaults(folder):
    """A bright cell of 64 x 512 x 512. The aim is 30 of deconwolf's iterations."""
    return scored_runs(folder, TiledCell(), 7000) if DATA else "not run: REFOCAL_DATA is not set"


def dense(folder):
    """The same size, with twice the haze."""
    specimen = {"name": "cell", "filaments": 80, "shells": 100, "spots": 850}
    return scored_runs(folder, specimen | {"depths_um": [0.2, 10]}, 4000)


def scored_runs(folder, specimen, peak):
    keys, made = simulated(folder, specimen, [64, 512, 512], peak, OIL, [0.24, 0.1, 0.1], -1)
    truth, voxel_um = made.truth(), made.grid.voxel_um

    def score(volume):
        plain = refocal.smoothed_error(volume, truth, voxel_um)
        return {"error": plain, "aligned": aligned_error(volume, truth, voxel_um)}

    return whole_runs(folder, keys, 5, score)


def embryo(folder):
    """One channel of a real C. elegans embryo. The aim is a third of deconwolf's time."""
    if not (planes := os.environ.get("REFOCAL_EMBRYO")):
        return "not run: REFOCAL_EMBRYO does not name the folder of its CY3 planes"
    optics = OIL | {"sample_index": 1.515, "emission_nm": 654}
    image = refocal.open_positions(planes)[0].read(0, 0)
    return whole_runs(
        folder, stack_recipe(folder, image, optics, (0.2, 0.0645, 0.0645)), 5, lambda _: {}
    )


def iteration(folder):
    """64 x 512 x 512: the median seconds of an iteration, in short runs that take turns."""
    image = np.random.default_rng(0).poisson(200, (64, 512, 512)).astype(np.uint16)
    keys = stack_recipe(folder, image)
    write_peer_psf(folder, keys, 5)
    given = {key: value for key, value in keys["input"].items() if key != "path"}
    given["microscope"] = keys["microscope"] | {"aberrations": "none"}
    solver = {"name": "map", "weight": 0.002, "deflate": True, "iterations": 24}

    def ours():
        ends = []
        refocal.restore(image, **given, solver=solver, callback=lambda at: ends.append(at.seconds))
        return np.diff(ends[7:])  # Past its head start, which has no prior.

    def theirs():
        with subprocess.Popen(deconwolf(folder, 9), stdout=subprocess.PIPE, text=True) as peer:
            ends = [time.perf_counter() for line in peer.stdout if line.startswith("Iteration")]
        return np.diff(ends[1:-1])

    tools = {"refocal": ours} | ({"deconwolf": theirs} if "deconwolf" in peers() else {})
    turns = [{name: np.median(tool()) for name, tool in tools.items()} for _ in range(5)]
    return {name: [turn[name] for turn in turns] for name in tools}


def cell(folder):
    """The 64 x 192 x 192 stack from an independent simulator."""
    if DATA is None:
        return "not run: REFOCAL_DATA is not set"
    keys = stack_recipe(folder, tifffile.imread(DATA / "simulated/cell.tif"))
    _, record = run(folder, keys | {"solver": {"name": "dv-em", "iterations": 1}})
    emitters = np.load(DATA / "simulated/cell-emitters.npy")
    canvas = refocal.Canvas.regular(record["origin_um"], record["voxel_um"], (64, 192, 192))
    truth = canvas.add_points(emitters[:, :3], emitters[:, 3]).volume
    return race(folder, keys, 5, truth, record["voxel_um"])


def simulated(folder, specimen, shape, peak, *recording):
    """A recipe for a simulated stack, which is written, and the simulation."""
    simulation = {
        "specimen": specimen,
        "shape": shape,
        "peak_counts": peak,
        "background_counts": 10,
    }
    keys = stack_recipe(folder, np.zeros((1, 1, 1)), *recording)
    given = {key: value for key, value in keys["input"].items() if key != "path"}
    made = refocal.simulate(refocal.load_recipe(keys | {"input": given | {"simulate": simulation}}))
    stack_recipe(folder, made.image)
    return keys, made


def scene(folder, optics, voxel, first_focus, depths, peak):
    specimen = {"name": "cell", "depths_um": depths}
    keys, made = simulated(folder, specimen, [56, 160, 160], peak, optics, voxel, first_focus)
    truth, grid = made.truth(), made.grid
    depth = np.average(grid.depths_um[grid.crop[0]], weights=truth.sum(axis=(1, 2)))
    return race(folder, keys, depth, truth, grid.voxel_um)


def optics(folder):
    """Other objectives, media and depths, at 56 x 160 x 160."""
    return {name: scene(folder, *settings) for name, settings in SCENES.items()}


def pair(folder):
    """A real nucleus: the restored widefield stack's correlation with a confocal one."""
    if DATA is None:
        return "not run: REFOCAL_DATA is not set"
    both = tifffile.imread(DATA / "stacks/nucleus-confocal-and-widefield.tif")
    confocal = ndimage.shift(both[:, 0].astype(float), (-2.3, 0.2, 3.6), order=1)
    water = {"na": 1.2, "immersion_index": 1.333, "sample_index": 1.333, "emission_nm": 460}
    keys = stack_recipe(folder, both[:, 1], water, (0.4994, 0.5119, 0.5119))
    keys["input"]["background"] = 640
    figures = {"raw": np.corrcoef(both[:, 1].ravel(), confocal.ravel())[0, 1]}
    for label, solver in [
        ("dv-em, 50", {"name": "dv-em", "iterations": 50}),
        ("dv-em", "dv-em"),
        ("map", "map"),
    ]:
        cost, record = run(folder, keys | {"solver": solver})
        volume = tifffile.imread(folder / "volume.ome.tif")
        figures[label] = {
            "correlation": np.corrcoef(volume.ravel(), confocal.ravel())[0, 1],
            "iterations": record["iterations"],
            "seconds": cost.seconds,
        }
    return figures


if __name__ == "__main__":
    main(__doc__, defaults, dense, embryo, iteration, cell, optics, pair)
