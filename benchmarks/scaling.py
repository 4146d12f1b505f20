"""Tiles, tall stacks, limits on memory, workers, the GPU's target, and the hardware's floor."""

import timeit
from itertools import product

import numpy as np
import pyfftw
import tifffile
from features import GEOMETRY, WIDEFIELD, cell
from harness import DATA, DEVICE, main, run

import refocal

STREAMS = 21
"""Volumes moved in an iteration: 8 to transform, 4 to mix, 3 to compare and 6 to update."""


def recipe(folder, image, iterations, **keys):
    tifffile.imwrite(folder / "image.tif", image, metadata={"axes": "TZYX"[-image.ndim :]})
    given = GEOMETRY | {"path": "image.tif"}
    return {
        "input": given,
        "microscope": WIDEFIELD,
        "solver": {"name": "dv-em", "iterations": iterations},
    } | keys


def automatic(folder, image, given, microscope):
    tifffile.imwrite(folder / "image.tif", image, metadata={"axes": "ZYX"})
    return {"input": given | {"path": "image.tif"}, "microscope": microscope}


def summary(cost, record):
    return {
        "seconds": cost.seconds,
        "peak GB": cost.peak_gb,
        "predicted GB": record["predicted_memory_gb"],
        "tiles": record["tiles"],
    }


def difference(folder, first, second):
    first, second = (tifffile.imread(folder / f"{name}.ome.tif") for name in (first, second))
    return np.sqrt(np.sum((second - first) ** 2, dtype=float) / np.sum(first**2, dtype=float))


def tiles(folder):
    """48 x 1280 x 1280, 20 iterations: whole, and in 1 GB."""
    keys = recipe(folder, cell((48, 1280, 1280)), 20)
    return {
        "whole": summary(*run(folder, keys, "whole")),
        "in 1 GB": summary(*run(folder, keys | {"memory_gb": 1}, "tiled")),
        "difference": difference(folder, "whole", "tiled"),
    }


def tiled_defaults(folder):
    """The default solver on 40 x 804 x 808: whole, and in 60% and 40% of that memory."""
    nucleus = {"na": 1.45, "immersion_index": 1.512, "sample_index": 1.45, "emission_nm": 461}
    cases = {"simulated": (cell((40, 804, 808)), GEOMETRY, WIDEFIELD)}
    if DATA:
        real = tifffile.imread(DATA / "stacks/nucleus-widefield.tif")
        mirrored = np.pad(real, [(0, 0), (0, 603), (0, 707)], "symmetric")
        cases["real nucleus"] = mirrored, {"voxel_um": [0.3, 0.13, 0.13]}, WIDEFIELD | nucleus
    figures = {}
    for label, (image, given, microscope) in cases.items():
        keys = automatic(folder, image, given, microscope)
        whole = summary(*run(folder, keys, "whole"))
        figures[label] = {"whole": whole}
        for share in 0.6, 0.4:
            tiled = run(folder, keys | {"memory_gb": share * whole["predicted GB"]}, "tiled")
            distance = {"difference": difference(folder, "whole", "tiled")}
            figures[label][f"{share:.0%}"] = summary(*tiled) | distance
    return figures


def tall(folder):
    """Planes x 64 x 64, with everything on auto."""
    water = WIDEFIELD | {"na": 1.1, "immersion_index": 1.33}
    astigmatic = water | {"aberrations": {"zernike": {5: 0.05}}}
    cases = {"oil into water": WIDEFIELD, "water": water, "water, astigmatic": astigmatic}
    figures = {label: {} for label in cases}
    for (label, microscope), planes in product(cases.items(), (250, 500, 1000)):
        simulation = {"shape": [planes, 64, 64], "oversample": 1, "background_counts": 10}
        source = {"input": GEOMETRY | {"simulate": simulation}, "microscope": microscope}
        image = refocal.simulate(refocal.load_recipe(source)).image.astype(np.uint16)
        keys = automatic(folder, image, {"voxel_um": GEOMETRY["voxel_um"]}, microscope)
        cost, record = run(folder, keys)
        figures[label][planes] = summary(cost, record) | record["seconds"]
    return figures


def camera_frame(folder):
    """64 x 2048 x 2048, 10 iterations, in 4 GB."""
    return summary(*run(folder, recipe(folder, cell((64, 2048, 2048)), 10, memory_gb=4)))


def frames(folder):
    """Series of 16 x 128 x 128, 2 iterations."""
    volume = cell((16, 128, 128))
    return {
        count: summary(*run(folder, recipe(folder, np.stack([volume] * count), 2)))
        for count in (4, 40, 400)
    }


def workers(folder):
    """8 time points of 48 x 256 x 256, 40 iterations, on workers of one thread each."""
    keys = recipe(folder, np.stack([cell((48, 256, 256))] * 8), 40)
    one, two = (
        run(folder, keys | {"cluster": {"workers": count, "threads": 1}}, f"w{count}")[0].seconds
        for count in (1, 2)
    )
    return {
        "one": one,
        "two": two,
        "ratio": one / two,
        "difference": difference(folder, "w1", "w2"),
    }


def large_field():
    """35 x 2048 x 2048: copies of one simulated field, each with noise of its own."""
    simulation = {"shape": [35, 256, 256], "oversample": 1, "background_counts": 10, "noise": False}
    keys = {"input": GEOMETRY | {"simulate": simulation}, "microscope": WIDEFIELD}
    field = refocal.simulate(refocal.load_recipe(keys)).image

    def plane(z):
        light = np.pad(field[z], (0, 2048 - 256), "symmetric")
        return np.random.default_rng(z).poisson(light).astype(np.uint16)

    return np.array(refocal.cpu().each(plane, range(len(field))))


def gpu(folder):
    """35 x 2048 x 2048 with everything on auto: seconds by stage. The aim is 7 in all."""
    if DEVICE != "gpu":
        return "not run: REFOCAL_DEVICE is not gpu"
    tifffile.imwrite(folder / "image.tif", large_field(), metadata={"axes": "ZYX"})
    given = {"path": "image.tif", "voxel_um": GEOMETRY["voxel_um"]}

    def stages(name):
        cost, record = run(folder, {"input": given, "microscope": WIDEFIELD}, name)
        inside = record["seconds"]
        return {
            "whole": cost.seconds,
            "start-up and exit": cost.seconds - inside["total"],
            "camera, geometry and optics": inside["resolve"],
            **{key: inside.get(key, 0) for key in ("trial", "operator", "read", "solve", "write")},
            "iterations": record["iterations"],
        }

    return {name: stages(name) for name in ("cold", "warm")}


def floor(folder):
    """The least that an iteration at 64 x 512 x 512 could take on all threads, in seconds."""
    geometry = {key: value for key, value in GEOMETRY.items() if key != "background"}
    grid = refocal.linear_operator((64, 512, 512), microscope=WIDEFIELD, **geometry).grid
    device = refocal.cpu()
    plan = pyfftw.builders.rfft2(np.zeros(grid.plane_shape, np.float32), threads=1)
    source, target = np.ones((2, *grid.shape), np.float32)

    def least(function):
        return min(timeit.repeat(function, number=5, repeat=5)) / 5

    copy = least(lambda: device.each(lambda z: np.copyto(target[z], source[z]), range(len(source))))
    return {
        "transforms alone": least(plan.execute) * 2 * (64 + grid.shape[0]) / device.threads,
        "memory traffic alone": copy / 2 * STREAMS,
        "GB/s": 2 * source.nbytes / copy / 1e9,
    }


if __name__ == "__main__":
    main(__doc__, tiles, tiled_defaults, tall, camera_frame, frames, workers, gpu, floor)
