"""Finds the axes of a folder in the numbers of its file names."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refocal.errors import RefocalError

_WORDS = {
    "Z": ("z", "zstep", "slice", "plane"),
    "T": ("t", "time", "timepoint", "frame"),
    "C": ("c", "ch", "chan", "channel", "w"),
    "P": ("s", "site", "pos", "position", "xy", "field", "tile", "well"),
}
_AXIS = {word: axis for axis, words in _WORDS.items() for word in words}
_NUMBER = re.compile(r"((?:(?<=[_=])-)?\d+(?:\.\d+)?)")
_WAVE = re.compile(r"(?<=_w\d)[^_/]*")  # MetaMorph puts a name or a GUID after the digit.
_WELL = re.compile(r"_([A-P])(\d\d)(?=_[sw]\d)")
_HARMONY = re.compile(r"r(\d+)c(\d+)f(\d+)p(\d+)-ch(\d+)sk")  # Here c is the column of a well.


@dataclass(frozen=True)
class Arrangement:
    axes: str
    shape: tuple[int, ...]
    files: list[Path]
    """In row-major order."""
    strays: list[Path]
    gap: str
    """Where the planes' numbering skips, if it does."""


def arrange(folder: Path, files: Sequence[Path]) -> Arrangement:
    pieces = {file: _pieces(file.relative_to(folder)) for file in files}
    families = Counter(tuple(parts[::2]) for parts in pieces.values())
    (words, _), *others = families.most_common()
    numbers = {
        file: [float(number) for number in parts[1::2]]
        for file, parts in pieces.items()
        if tuple(parts[::2]) == words
    }
    strays = [file for file in files if file not in numbers]
    if others and (others[0][1] > 1 or len(numbers) == 1):
        raise RefocalError(
            f"{folder}: holds more than one series, such as {next(iter(numbers)).name} and "
            f"{strays[0].name}. Give each a folder, or use a pattern such as *.tif for a batch."
        )
    fields = _fields_by_axis(folder, words, list(numbers.values()))
    places = {
        tuple(tuple(values[i] for i in indices) for indices in fields.values()): file
        for file, values in numbers.items()
    }
    ticks = [sorted(set(along)) for along in zip(*places, strict=True)]
    grid = list(itertools.islice(itertools.product(*ticks), len(numbers) + 1))
    if len(places) != len(numbers) or set(grid) != places.keys():
        sizes = " x ".join(f"{len(along)} {a}" for a, along in zip(fields, ticks, strict=True))
        raise RefocalError(
            f"{folder}: its {len(numbers)} files do not make up {sizes.replace('Q', 'planes')}, "
            "as their names suggest. Add those that are missing, or move the extra ones away."
        )
    along_z = [along for axis, along in zip(fields, ticks, strict=True) if axis in "ZQ"]
    return Arrangement(
        "".join(fields),
        tuple(map(len, ticks)),
        [places[place] for place in grid],
        strays,
        _gap([tick[0] for tick in along_z[0]]) if along_z else "",
    )


def _pieces(name: Path) -> list[str]:
    """Words and numbers in turn."""
    text = _WAVE.sub("", name.with_suffix("").as_posix())
    text = _WELL.sub(lambda well: f"_well{ord(well[1])}{well[2]}", text)
    text = _HARMONY.sub(r"well\1\2_field\3_z\4_ch\5_t", text)
    return _NUMBER.split(text.lower())


def _fields_by_axis(
    folder: Path, words: Sequence[str], rows: list[list[float]]
) -> dict[str, list[int]]:
    def distinct(indices: Sequence[int]) -> int:
        return len({tuple(row[i] for i in indices) for row in rows})

    fields: dict[str, list[int]] = defaultdict(list)
    for i, before in enumerate(words[:-1]):
        if distinct([i]) > 1:
            word = re.search(r"([a-z]*)[ _=-]?$", before)
            fields[_AXIS.get(word[1] if word else "", "Q")].append(i)
    # Of the unnamed numbers, at most one counts planes. The rest are serial numbers or clocks.
    unnamed = fields.pop("Q", [])
    named = [i for indices in fields.values() for i in indices]
    if distinct(named) < len(rows):
        counters = [i for i in unnamed if distinct([*named, i]) == len(rows)]
        if not counters:
            raise RefocalError(
                f"{folder}: the numbers in its file names do not give one order. Mark them with "
                "t, c and z, as in cell_t1_c2_z10.tif."
            )
        fields["Q"] = [min(counters, key=lambda i: distinct([i]))]
    return {axis: fields[axis] for axis in "PTCZQ" if axis in fields}


def _gap(numbers: Sequence[float]) -> str:
    """Only numbers that mostly count in one step show that one is missing."""
    steps = [round(after - before, 6) for before, after in itertools.pairwise(numbers)]
    usual, count = Counter(steps).most_common(1)[0]
    skips = [i for i, step in enumerate(steps) if step > 1.5 * usual]
    if not skips or 2 * count <= len(steps):
        return ""
    return f"from {numbers[skips[0]]:g} to {numbers[skips[0] + 1]:g}"
