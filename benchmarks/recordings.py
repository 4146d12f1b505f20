"""Every real recording, given nothing but its optics and voxel size: measures and a contact sheet.

The recordings are in the folder that REFOCAL_DATA names. The sheet of single planes goes where
REFOCAL_SHEET says, or else into the temporary folder.
"""

import functools
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from harness import DATA, DEVICE, main
from PIL import Image, ImageDraw
from scipy import ndimage

import refocal


def stack(step, pixel, na, immersion, sample, emission, excitation=None, pinhole=1):
    optics = {"na": na, "immersion_index": immersion, "sample_index": sample}
    kind = {"name": "confocal", "excitation_nm": excitation, "pinhole_au": pinhole}
    return {
        "input": {"voxel_um": [step, pixel, pixel]},
        "microscope": optics | {"emission_nm": emission} | (kind if excitation else WIDEFIELD),
    }


def light_field(magnification, na, index, emission, pitch, focal_length, planes, **operator):
    optics = {"na": na, "immersion_index": index, "sample_index": index, "emission_nm": emission}
    lenslets = {"lenslet_pitch_um": pitch, "lenslet_focal_length_um": focal_length}
    z_um = dict(zip(("start", "stop", "step"), planes, strict=True))
    return {
        "input": {},
        "microscope": {"name": "light-field", "magnification": magnification, **optics, **lenslets},
        "operator": {"name": "light-field", "z_um": z_um, **operator},
    }


WIDEFIELD = {"name": "widefield"}
PAIR = stack(0.4994, 0.5119, 1.2, 1.333, 1.333, 460) | {"channels": [{"action": "skip"}, {}]}
TWO_COLOURS = stack(None, 0.11, 1.4, 1.515, 1.515, 610) | {
    "channels": [{}, {"microscope": {"emission_nm": 510}}]
}
FINE_CONFOCAL = stack(0.125, 0.022, 1.4, 1.515, 1.515, 520, 488)
CONFOCAL_PLANE = stack(None, 0.05179, 1.45, 1.515, 1.515, 525, 488, 1.2)
VESICLE = (DATA or Path()) / "light-field/vesicle"
# The sources leave some of these values open, and they are then guesses.
RECORDINGS = {
    "stacks/nucleus-widefield.tif": stack(0.3, 0.13, 1.45, 1.512, 1.45, 461),
    "stacks/nucleus-confocal-and-widefield.tif": PAIR,
    "stacks/nucleus-confocal.tif": stack(0.52, 0.13, 1.4, 1.515, 1.33, 526, 488),
    "stacks/mitotic-plate-confocal.tif": stack(3, 0.085, 1.4, 1.515, 1.33, 664, 633),
    "stacks/bead-air.tif": stack(0.3, 0.13, 0.85, 1.0, 1.0, 520),
    "stacks/bead-water.tif": stack(0.3, 0.0905, 1.1, 1.333, 1.333, 605),
    "stacks/bead-field.ome.tif": stack(0.3, 0.108, 0.95, 1.0, 1.0, 520),
    "stacks/beads-astigmatic.tif": stack(0.2, 0.127, 0.85, 1.0, 1.0, 520),
    "stacks/confocal-beads.tif": FINE_CONFOCAL,
    "stacks/confocal-lines.tif": FINE_CONFOCAL,
    "stacks/confocal-plane-first.nd2": CONFOCAL_PLANE,
    "stacks/confocal-plane-second.nd2": CONFOCAL_PLANE,
    "stacks/beads-two-colour-first.tif": TWO_COLOURS,
    "stacks/beads-two-colour-second.tif": TWO_COLOURS,
    "light-field/heart.tif": light_field(
        22.222, 0.5, 1.33, 520, 125, 3125, (-100, 100, 8), pixels_per_lenslet=19
    ),
    "light-field/worm.tif": light_field(
        40, 0.95, 1.0, 520, 150, 3000, (-16, 8, 2), pixels_per_lenslet=15
    ),
    "light-field/vesicle/raw.tif": light_field(
        60, 1.2, 1.35, 593, 100, 2500, (-7, 7, 1), white=VESICLE / "white.tif"
    )
    | {"camera": {"dark": VESICLE / "dark.tif"}},
}
LIT_PLANE = 0.1
"""A plane holds light if it has this share of the mean plane's."""
SIDE, COLUMNS = 320, 3
SHEET = []
"""The contact sheet's pairs of planes, as (title, before, after)."""


def read(path, channel=0):
    return refocal.open_positions(path)[0].read(0, channel).astype(float)


def restore(folder, keys, path):
    """The outputs of a recording's recipe, for this file or pattern."""
    given = {"input": keys["input"] | {"path": path}, "device": DEVICE}
    return refocal.run(keys | given | {"output": folder / "out/{name}.ome.tif"})


@functools.cache
def restored(file):
    """The first restored channel of a recording, before and after, and the run's record."""
    with tempfile.TemporaryDirectory() as folder:
        (output,) = restore(Path(folder), RECORDINGS[file], DATA / file)
        return read(DATA / file, int(RECORDINGS[file] is PAIR)), read(output.path), output.record


def summary(record):
    figures = {key: record[key] for key in ("misfit", "iterations", "notes") if record[key]}
    return figures | {"seconds": record["seconds"]["total"]}


def correlation(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


def nucleus(plane):
    """A mask of the inside of the bright region, clear of its rim."""
    smooth = ndimage.gaussian_filter(plane, 3)
    bright = smooth > np.percentile(smooth, (5, 95)).mean()
    return ndimage.binary_erosion(ndimage.binary_fill_holes(bright), iterations=2)


def against_confocal(raw, volume, _):
    confocal = read(DATA / "stacks/nucleus-confocal-and-widefield.tif")
    confocal = ndimage.shift(confocal, (-2.3, 0.2, 3.6), order=1)
    pair = {"raw": correlation(raw, confocal), "restored": correlation(volume, confocal)}
    return {"correlation": pair}


def grain_and_spot(raw, volume, record):
    inside = nucleus(raw.mean(axis=0))
    smooth = ndimage.gaussian_filter(raw, (0, 1.5, 1.5))
    z, *centre = np.unravel_index(smooth.argmax(), raw.shape)

    def adjacent(planes):
        return np.mean([correlation(*pair) for pair in itertools.pairwise(planes[:, inside])])

    def width_um(planes):
        """The full width at half of its height over the surroundings, from the mean of rings."""
        angles, radii = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.arange(0, 12, 0.1)
        rings = np.multiply.outer([np.sin(angles), np.cos(angles)], radii)
        at = np.reshape(centre, (2, 1, 1)) + rings
        profile = ndimage.map_coordinates(planes[z], at, order=1, mode="nearest").mean(axis=0)
        half = (profile.max() + profile[-30:].mean()) / 2
        return 2 * radii[np.flatnonzero(profile >= half)[-1]] * record["voxel_um"][2]

    return {
        name: {"raw": measure(raw), "restored": measure(volume)}
        for name, measure in {"adjacent_planes": adjacent, "spot_width_um": width_um}.items()
    }


def grid_ratios(volume, record, optics):
    """Each lit plane's largest over its least value, after folding it at the lenslets' period."""
    period = round(optics["lenslet_pitch_um"] / optics["magnification"] / record["voxel_um"][2])
    rows, columns = np.array(volume.shape[1:]) // period
    cells = volume[:, : rows * period, : columns * period].reshape(
        -1, rows, period, columns, period
    )
    folded, light = cells.mean(axis=(1, 3)), volume.sum(axis=(1, 2))
    ratios = {
        f"{record['origin_um'][0] + z * record['voxel_um'][0]:g}": cell.max() / cell.min()
        for z, cell in enumerate(folded)
        if light[z] > LIT_PLANE * light.mean()
    }
    return {"worst_grid_ratio": max(ratios.values()), "grid_ratio_by_depth_um": ratios}


MEASURES = {
    "stacks/nucleus-confocal-and-widefield.tif": against_confocal,
    "stacks/nucleus-confocal.tif": grain_and_spot,
}


def part_for(file):
    name, optics = file.split("/")[1].split(".")[0], RECORDINGS[file]["microscope"]

    def part(_):
        raw, volume, record = restored(file)
        figures = MEASURES[file](raw, volume, record) if file in MEASURES else {}
        if optics["name"] == "light-field":
            before, z = raw[0], 1 + volume[1:-1].var(axis=(1, 2)).argmax()
            figures = grid_ratios(volume, record, optics)
        else:
            z = ndimage.uniform_filter(raw, (1, 3, 3)).var(axis=(1, 2)).argmax()
            before = raw[z]
        SHEET.append((f"{name}, plane {z}", before, volume[z]))
        return figures | summary(record)

    part.__name__, part.__doc__ = name, file
    return part


def batch(folder):
    """The quadrants of the confocal nucleus as one batch: each one's light, out over in."""
    raw = tifffile.imread(DATA / (file := "stacks/nucleus-confocal.tif"))
    parts = [each for half in np.array_split(raw, 2, 1) for each in np.array_split(half, 2, 2)]
    for number, part in enumerate(parts):
        tifffile.imwrite(folder / f"{number}.tif", part, imagej=True, metadata={"axes": "ZYX"})
    outputs = restore(folder, RECORDINGS[file], folder / "*.tif")
    scales = [read(each.path).sum() / part.sum() for each, part in zip(outputs, parts, strict=True)]
    runs = {number: summary(each.record) for number, each in enumerate(outputs)}
    return {"scales": scales, "largest_over_least": max(scales) / min(scales), "runs": runs}


def thin(folder):
    """A few planes of the widefield nucleus: the correlation inside it with the whole's result."""
    raw, whole, _ = restored(file := "stacks/nucleus-widefield.tif")
    middle, inside = 20, nucleus(raw[20])
    figures = {"raw": correlation(raw[middle][inside], whole[middle][inside])}
    for name, reach in ("five-planes", 2), ("one-plane", 0):
        planes, path = raw[middle - reach : middle + reach + 1], folder / f"{name}.tif"
        tifffile.imwrite(path, planes.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})
        (output,) = restore(folder, RECORDINGS[file], path)
        plane = read(output.path)[reach]
        SHEET.append((name, raw[middle], plane))
        found = correlation(plane[inside], whole[middle][inside])
        figures[name] = {"correlation": found} | summary(output.record)
    return figures


def draw_sheet(path):
    """Each pair side by side. A plane runs from its least value to its 99.95th percentile."""
    width, height = 2 * SIDE + 16, SIDE + 24
    sheet = Image.new("L", (COLUMNS * width, -(-len(SHEET) // COLUMNS) * height), 32)
    for number, (title, *planes) in enumerate(SHEET):
        left, top = number % COLUMNS * width + 6, number // COLUMNS * height
        ImageDraw.Draw(sheet).text((left, top + 4), f"{title}: before, after", 240, font_size=14)
        for side, plane in enumerate(planes):
            black, white = np.percentile(plane, (0, 99.95))
            grey = 255 * np.clip((plane - black) / (white - black or 1), 0, 1)
            size = [round(SIDE * each / max(plane.shape)) for each in plane.shape[::-1]]
            view = Image.fromarray(grey.astype(np.uint8)).resize(size, Image.Resampling.BOX)
            sheet.paste(view, (left + side * (SIDE + 4), top + 22))
    sheet.save(path)
    print(f"The contact sheet is {path}")


if __name__ == "__main__":
    if DATA is None:
        sys.exit("Not run: REFOCAL_DATA is not set.")
    try:
        main(__doc__, *map(part_for, RECORDINGS), batch, thin)
    finally:
        if SHEET:
            default = Path(tempfile.gettempdir(), "refocal-recordings.png")
            draw_sheet(os.environ.get("REFOCAL_SHEET") or default)
