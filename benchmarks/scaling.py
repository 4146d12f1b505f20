"""Tiles, limits on memory, workers, the GPU's target, and the distance to the hardware's floor."""

import timeit

import numpy as np
import pyfftw
import tifffile
from features import GEOMETRY, WIDEFIELD, cell
from harness import DEVICE, main, run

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


def gpu(folder):
    """35 x 2048 x 2048, 50 iterations."""
    if DEVICE != "gpu":
        return "not run: REFOCAL_DEVICE is not gpu"
    keys = recipe(folder, cell((35, 2048, 2048)), 50)
    runs = {"first run": run(folder, keys), "kernels cached": run(folder, keys)}
    return {label: {"whole": cost.seconds} | r["seconds"] for label, (cost, r) in runs.items()}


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
    main(__doc__, tiles, camera_frame, frames, workers, gpu, floor)
