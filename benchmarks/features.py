"""Every microscope, operator, solver, reader and command, at three sizes.

A run is of three iterations, so set-up and files weigh more than they usually do. Each entry is
[seconds by the command, seconds by `refocal.restore`, peak GB of the command].
"""

import numpy as np
import tifffile
import yaml
from harness import DATA, DEVICE, LIGHT_FIELD, OIL, REFOCAL, main, run, seconds_of, timed

import refocal

STACKS = {"small": (32, 128, 128), "usual": (64, 512, 512), "ten times": (64, 1620, 1620)}
LENSLETS = {"small": 15, "usual": 41, "ten times": 130}
GEOMETRY = {
    "voxel_um": [0.24, 0.1, 0.1],
    "first_focus_um": -1,
    "z_direction": "into-sample",
    "background": 10,
}
WIDEFIELD = {"name": "widefield", **OIL}
PINHOLE = {**OIL, "excitation_nm": 488, "pinhole_au": 1}
BRIEF = {"name": "dv-em", "iterations": 3}


def cell(shape):
    """Copies of one simulated field."""
    simulation = {"shape": [shape[0], 128, 128], "oversample": 1, "background_counts": 10}
    recipe = {"input": GEOMETRY | {"simulate": simulation}, "microscope": WIDEFIELD}
    field = refocal.simulate(refocal.load_recipe(recipe)).image.astype(np.uint16)
    return np.pad(field, [(0, 0), (0, shape[1] - 128), (0, shape[2] - 128)], "symmetric")


def stacks(folder):
    for size, shape in STACKS.items():
        tifffile.imwrite(folder / "image.tif", image := cell(shape))
        yield size, image


def both_ways(folder, image, given, **keys):
    keys = {"microscope": WIDEFIELD, "solver": BRIEF, "device": DEVICE} | keys
    api = seconds_of(refocal.restore, image, **given, **keys)  # First, as it fills the caches.
    cost, _ = run(folder, keys | {"input": given | {"path": "image.tif"}})
    return [cost.seconds, api, cost.peak_gb]


def table(folder, cases):
    figures = {label: {} for label in cases}
    for size, image in stacks(folder):
        for label, keys in cases.items():
            figures[label][size] = both_ways(folder, image, GEOMETRY, **keys)
    return figures


def microscopes(folder):
    """Each with `strata` and `dv-em`."""
    recipe = {"input": {"voxel_um": GEOMETRY["voxel_um"]}, "microscope": WIDEFIELD}
    (folder / "psf.yaml").write_text(yaml.safe_dump(recipe | {"output": "psf.ome.tif"}))
    timed(REFOCAL, "psf", folder / "psf.yaml")
    models = {
        "widefield": WIDEFIELD,
        "widefield, vectorial": WIDEFIELD | {"vectorial": True},
        "confocal": {"name": "confocal", **PINHOLE},
        "spinning-disk": {"name": "spinning-disk", **PINHOLE},
        "two-photon": {"name": "two-photon", **OIL, "excitation_nm": 900},
        "measured": {"name": "measured", "path": str(folder / "psf.ome.tif")},
    }
    return table(folder, {label: {"microscope": model} for label, model in models.items()})


def operators(folder):
    """The other operators for stacks."""
    others = {"strata, 0.3 um": {"name": "strata", "spacing_um": 0.3}, "convolution": "convolution"}
    return table(folder, {label: {"operator": each} for label, each in others.items()})


def light_fields(folder):
    """17 planes of 8 voxels per lenslet, with the PSF cached."""
    figures = {"light-field": {}, "refocus": {}}
    operator = {"z_um": {"start": -40, "stop": 40, "step": 5}, "pixels_per_lenslet": 15}
    for size, lenslets in LENSLETS.items():
        frame = np.random.default_rng(0).poisson(100, (15 * lenslets,) * 2).astype(np.uint16)
        tifffile.imwrite(folder / "image.tif", frame)
        for label, solver in [("light-field", BRIEF), ("refocus", "refocus")]:
            keys = {"microscope": LIGHT_FIELD, "operator": operator, "solver": solver}
            figures[label][size] = both_ways(folder, frame, {"background": 0}, **keys)
    return figures


def solvers(folder):
    """The other solvers. `map` is told its weight."""
    others = {"dv-em, plain": BRIEF | {"accelerate": False}}
    for prior in ("goods-roughness", "total-variation", "hessian", "sparsity"):
        others[f"map, {prior}"] = BRIEF | {"name": "map", "prior": prior, "weight": 0.01}
    others["least-squares"] = BRIEF | {"name": "least-squares"}
    others["back-projection"] = {"name": "back-projection"}
    return table(folder, {label: {"solver": each} for label, each in others.items()})


def defaults(folder):
    """Whole default runs at the usual size: [seconds, iterations, peak GB]."""
    tifffile.imwrite(folder / "image.tif", cell(STACKS["usual"]))
    told = {"input": GEOMETRY | {"path": "image.tif"}, "microscope": WIDEFIELD}
    run(folder, told | {"solver": {"name": "dv-em", "iterations": 1}})
    figures = {}

    def measure(label, keys):
        cost, record = run(folder, keys)
        figures[label] = [cost.seconds, record["iterations"], cost.peak_gb]
        return record

    unknown = {"input": {"path": "image.tif", "voxel_um": GEOMETRY["voxel_um"]}}
    record = measure("all auto", told | unknown)
    measure("told the geometry", told)
    count = measure("dv-em, told the geometry", told | {"solver": "dv-em"})["iterations"]
    measure("dv-em, told the count too", told | {"solver": {"name": "dv-em", "iterations": count}})
    return figures | {"stages of the first, s": record["seconds"]}


def files(folder):
    """Seconds to [write, read] a volume; and to read the first one of each vendor's sample."""
    figures = {name: {} for name in ("v.ome.tif", "v.tif", "v.ome.zarr", "planes")}
    (folder / "planes").mkdir()

    def write_planes(path, volume, _):
        for z, plane in enumerate(volume):
            tifffile.imwrite(path / f"z{z}.tif", plane)

    for size, image in stacks(folder):
        for name in figures:
            write = write_planes if name == "planes" else refocal.write_volume
            written = seconds_of(write, folder / name, image, (0.24, 0.1, 0.1))
            figures[name][size] = [written, seconds_of(first_volume, folder / name)]
    for pattern in ("*.nd2", "*.czi", "*.lif", "*.dv", "*.lsm", "*MMStack*", "metaxpress"):
        for path in sorted(DATA.glob(f"formats/**/{pattern}"))[:1] if DATA else []:
            figures[path.name] = seconds_of(first_volume, path)
    return figures


def first_volume(path):
    return refocal.open_positions(path)[0].read(0, 0)


def commands(folder):
    """Seconds of each command but `run`. `compare` has two entries."""
    figures = {name: timed(REFOCAL, name).seconds for name in ("--help", "plugins", "schema")}
    for size, image in stacks(folder):
        told = {
            "input": GEOMETRY | {"path": "image.tif"},
            "microscope": WIDEFIELD,
            "device": DEVICE,
        }
        simulation = {"shape": list(image.shape), "oversample": 1}
        entries = [{"label": name, "solver": BRIEF | {"name": name}} for name in ("dv-em", "rl")]
        recipes = {
            "check": told | {"output": f"{size}.ome.tif"},
            "psf": told | {"output": f"{size} psf.ome.tif"},
            "simulate": told
            | {"input": GEOMETRY | {"simulate": simulation}, "output": f"{size} made.ome.tif"},
            "compare": told | {"compare": entries, "output": size},
        }
        arguments = {"init": "image.tif", "calibrate": "white.tif"}
        for name, recipe in recipes.items():
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe))
            arguments[name] = f"{name}.yaml"
        y, x = np.indices((15 * LENSLETS[size],) * 2) / 15.3 % 1 - 0.5
        tifffile.imwrite(folder / "white.tif", np.uint16(100 + 900 * (np.hypot(y, x) < 0.45)))
        for name, argument in arguments.items():
            figures.setdefault(name, {})[size] = timed(
                REFOCAL, name, argument, folder=folder
            ).seconds
    return figures


if __name__ == "__main__":
    main(__doc__, microscopes, operators, light_fields, solvers, defaults, files, commands)
