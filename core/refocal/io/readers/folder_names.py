"""Finds the axes of a folder in the numbers and words of its file names."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from refocal.errors import RefocalError

Tick = float | str
"""A coordinate along an axis: a number, or the name of a well or a channel."""

_WORDS = {
    "Z": "z zstep zpos slice plane",
    "T": "t tp time timepoint frame",
    "C": "c ch chan channel w wave wavelength",
    "P": "s site pos position xy field fld fov tile well scene series",
}
_AXIS = {word: axis for axis, words in _WORDS.items() for word in words.split()}
_TICK = re.compile(r"(<[^>]*>|(?:(?<=[_=])-)?\d+(?:\.\d+)?)")  # Names are put within < and >.
_GUID = re.compile(r"[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12}", re.IGNORECASE)
# MetaMorph puts a name or a GUID after the digit, but w405 is one number.
_WAVE = re.compile(r"(?<=_w\d)(?!\d\d?(?:nm)?(?![^_/]))[^_/]*")
_JOINED = re.compile(r"(?<=[A-Za-z])(?=t\d+xy\d|xy\d+[zct]\d)")  # NIS-Elements: imgt1xy1z1c1
_SIGNED_Z = re.compile(r"(?<![a-z])z\+?(-?)(?=\d)", re.IGNORECASE)
_UNIT = re.compile(r"[ _]?(nm|m?s|m?secs?|mins?|h|hrs?|hours?|hpf|days?|mw|deg)(?![a-z\d])")
_LASERS_NM = (350, 800)
_WELL = re.compile(r"(?<![^\W_])([A-P])\d\d?(?![^\W_])")
_SURE_WELL = re.compile(
    r"(?i:well)[ _-]?([A-P]\d\d?)|(?<![^\W_])([A-P]\d\d)(?=_(?:[swf]|(?i:site|field|fld))\d)"
)
_STEP_WELL = re.compile(r"((?:ZStep|TimePoint)_\d+/[^/]*_)([A-P]\d\d)$")
_DYE = re.compile(
    r"(?<![a-z])(dapi|hoechst|fitc|tritc|[em]?[bcgyr]fp|m?cherry|mscarlet|tdtomato|dsred|cy[2357]"
    r"|(?:alexa|af|atto)\d{3}|te?x(?:as)?red|red|green|blue|bf|brightfield|dic|phase|trans)"
    r"(?![a-z])(?![^<]*>)",
    re.IGNORECASE,
)
# Instruments' own schemes, each put into the words above. The first four name a plate's files.
_SCHEMES: dict[str, str] = {
    # Harmony. Here c is the column of a well, and p a plane.
    r"(.*?)(r\d+c\d+)f(\d+)p(\d+)-ch(\d+)(?:sk|t)(\d+)(.*)": (r"<\1>well<\2>field\3z\4ch\5t\6_\7"),
    # Yokogawa. L and A number the time lines and actions of the protocol.
    r"(.*)_([A-Z]+\d+)_T(\d+)F(\d+)L(\d+)A(\d+)Z(\d+)C(\d+)": r"<\1>well<\2>t\3field\4l\5a\6z\7c\8",
    # Yokogawa CQ1. Here W is a well.
    r"(.*?)W(\d+)F(\d+)T(\d+)Z(\d+)C(\d+)": r"<\1>well\2field\3t\4z\5c\6",
    # ScanR. W numbers the wells again.
    r"(.*?)--W(\d+)--P(\d+)--Z(\d+)--T(\d+)--(.*)": r"well\2well<\1>field\3z\4t\5c<\6>",
    # Micro-Manager 1.4, which has a folder for each position.
    r"img_(\d{9})_(.*)_(\d{3,})": r"t\1c<\2>z\3",
}


@dataclass(frozen=True)
class Arrangement:
    axes: str
    """Q counts planes or stacks, W has names like those of wells, and E may count anything."""
    shape: tuple[int, ...]
    files: list[Path | None]
    """The files in row-major order, with None for a missing one."""
    names: dict[str, list[str]]
    """What the file names call the positions and the channels."""
    strays: list[Path]
    gap: str
    """Where the planes' numbering skips, if it does."""
    is_plate: bool


def arrange(folder: Path, files: Sequence[Path]) -> Arrangement:
    texts = _texts({file: file.relative_to(folder).with_suffix("") for file in files})
    words, rows = _series(folder, texts)
    fields = _fields_by_axis(folder, words, list(rows.values()))
    by_index = {
        tuple(tuple(row[i] for i in indices) for _, indices in fields): file
        for file, row in rows.items()
    }
    ticks = [sorted(set(along), key=_natural) for along in zip(*by_index, strict=True)]
    axes, shape = "".join(axis for axis, _ in fields), tuple(map(len, ticks))
    # Only channels may lack planes, so there cannot be more grid points than this.
    most = len(rows) * (shape[axes.index("C")] if "C" in axes else 1)
    grid = list(itertools.islice(itertools.product(*ticks), most + 1))
    if len(by_index) != len(rows) or len(grid) > most:
        raise incomplete(folder, len(rows), axes, shape)
    names = {
        axis: [_name([words[i] for i in indices], tick, axis) for tick in along]
        for (axis, indices), along in zip(fields, ticks, strict=True)
    }
    depth = next((ticks[axes.rindex(axis)] for axis in "ZQE" if axis in axes), [])
    return Arrangement(
        axes,
        shape,
        [by_index.get(index) for index in grid],
        names,
        [file for file in files if file not in rows],
        _gap([tick[0] for tick in depth if isinstance(tick[0], float)]),
        any(word.endswith("well") for word in words),
    )


def incomplete(folder: Path, count: int, axes: str, shape: Sequence[int]) -> RefocalError:
    sizes = " x ".join(f"{size} {axis}" for axis, size in zip(axes, shape, strict=True))
    return RefocalError(
        f"{folder}: its {count} files do not make up {re.sub(' [QWE]', '', sizes)}, as their names "
        "suggest. Add those that are missing, or move the extra ones away."
    )


def wave_name(file: Path) -> str:
    found = _WAVE.search(_GUID.sub("", file.stem))
    return found[0] if found and not found[0].isdigit() else ""


def _texts(names: dict[Path, Path]) -> dict[Path, str]:
    """File names in the standard axis words. Strays among an instrument's files are dropped."""
    for scheme, words in _SCHEMES.items():
        matches = {file: re.fullmatch(scheme, name.name) for file, name in names.items()}
        if any(matches.values()):
            above = "" if "well" in words else "pos<{}>"
            return {
                file: above.format(names[file].parent) + match.expand(words)
                for file, match in matches.items()
                if match
            }
    texts = {}
    for file, name in names.items():
        text = _JOINED.sub("_", _WAVE.sub("", _GUID.sub("", name.as_posix())))
        text = _STEP_WELL.sub(r"\1well<\2>", text)
        texts[file] = _SURE_WELL.sub(lambda well: f"well<{well[1] or well[2]}>", text)
    # The hyphen of z-2 is a sign if another name has none.
    if {sign for text in texts.values() for sign in _SIGNED_Z.findall(text)} == {"", "-"}:
        texts = {file: _SIGNED_Z.sub(r"z_\1", text) for file, text in texts.items()}
    # C01 may be a channel, but not if B01 stands in its place in another name.
    wells = [_WELL.search(re.sub("<.*?>", "", text)) for text in texts.values()]
    if all(wells) and len({well[1] for well in wells if well}) > 1:
        texts = {file: _WELL.sub(r"well<\g<0>>", text, count=1) for file, text in texts.items()}
    elif not any(
        re.fullmatch(r"C\d|.0+", well[0]) if well else re.search(r"[A-P]\d{3}", text)
        for well, text in zip(wells, texts.values(), strict=True)
    ):  # No plate has a column 0 or 100, and C1 is a channel.
        # One row of wells cannot be told from channels or planes, so these stay mere names.
        texts = {
            file: text if "well<" in text else _WELL.sub(r"<\g<0>>", text, count=1)
            for file, text in texts.items()
        }
    return {file: _DYE.sub(r" c<\1>", text) for file, text in texts.items()}


def _series(folder: Path, texts: dict[Path, str]) -> tuple[list[str], dict[Path, list[Tick]]]:
    """The word before each tick, and each file's ticks."""
    families: dict[tuple[str, ...], dict[Path, list[Tick]]] = defaultdict(dict)
    for file, text in texts.items():
        parts = _TICK.split(text)
        ticks = [tick[1:-1] if tick[0] == "<" else float(tick) for tick in parts[1::2]]
        families[tuple(part.lower() for part in parts[::2])][file] = [*ticks]
    (words, rows), *others = sorted(families.items(), key=lambda family: -len(family[1]))
    before = _last_words(words)
    rivals = {words: rows for words, rows in others if len(rows) > 1}
    if not others or (len(rows) > 1 and not rivals):
        return before, rows
    # Series that differ in a word alone may be channels, or positions, or time points.
    axes = [*map(_AXIS.get, before)]

    def grid(own: dict[Path, list[Tick]]) -> set[tuple[Tick, ...]]:
        """The coordinates of a series, less the channels, whose names may follow their numbers."""
        return {
            tuple(n for n, a in zip(row, axes, strict=True) if a != "C") for row in own.values()
        }

    if rivals and all(
        [*map(_AXIS.get, _last_words(other))] == axes and grid(own) == grid(rows)
        for other, own in rivals.items()
    ):
        series = {words: rows, **rivals}
        return [*before, ""], {
            file: [*row, "".join(name)] for name, own in series.items() for file, row in own.items()
        }
    raise RefocalError(
        f"{folder}: holds more than one series, such as {next(iter(rows)).name} and "
        f"{next(iter(others[0][1])).name}. Give each a folder, or use a pattern such as *.tif "
        "for a batch."
    )


def _last_words(texts: Sequence[str]) -> list[str]:
    """The word before each tick, or "?" where it names no axis and a unit follows the tick."""
    words = [re.findall(r"([a-z]*)[ _=-]?$", text)[0] for text in texts[:-1]]
    return [
        "?" if word not in _AXIS and _UNIT.match(after) else word
        for word, after in zip(words, texts[1:], strict=True)
    ]


def _fields_by_axis(
    folder: Path, before: Sequence[str], rows: list[list[Tick]]
) -> list[tuple[str, list[int]]]:
    def distinct(indices: Sequence[int]) -> int:
        return len({tuple(row[i] for i in indices) for row in rows})

    fields: dict[str, list[int]] = defaultdict(list)
    for i, word in enumerate(before):
        if distinct([i]) > 1:
            fields[_AXIS.get(word, "Q")].append(i)
    for axis in "TCZ":  # Two counters that run independently cannot both be this axis.
        if axis in fields and distinct(fields[axis]) > max(distinct([i]) for i in fields[axis]):
            fields["Q"] += fields.pop(axis)
    unnamed = sorted(fields.pop("Q", []), key=lambda i: distinct([i]))
    named = [i for indices in fields.values() for i in indices]
    # The fewest unnamed ticks that tell the files apart. The rest are serial numbers or clocks.
    choices = (more for n in range(4) for more in itertools.combinations(unnamed, n))
    counters = next((more for more in choices if distinct([*named, *more]) == len(rows)), None)
    if counters is None:
        raise RefocalError(
            f"{folder}: the numbers in its file names do not give one order. Mark them with "
            "t, c and z, as in cell_t1_c2_z10.tif."
        )
    found = [(axis, fields[axis]) for axis in "PTCZ" if axis in fields]
    if len(counters) == 1 and not fields.keys() & {"T", "Z"}:
        (i,) = counters
        # A letter or two before a number name an axis, though not one that is known here.
        if before[i] != "?" and not (fields and 0 < len(before[i]) < 3):
            return [*found, (_unnamed_axis({row[i] for row in rows}), [i])]
    return [*found, *(("E", [i]) for i in sorted(counters))]


def _unnamed_axis(ticks: set[Tick]) -> str:
    numbers = sorted(tick for tick in ticks if isinstance(tick, float))
    if not numbers:
        return "W" if all(re.fullmatch(r"[ABD-P]\d+", str(tick)) for tick in ticks) else "E"
    low, high = _LASERS_NM
    are_lasers = all(low <= a < b - 9 and b <= high for a, b in itertools.pairwise(numbers))
    return "E" if are_lasers else "Q"


def _natural(ticks: Sequence[Tick]) -> list[tuple[str, float]]:
    """A key for natural sorting, which puts A9 before A10."""
    return [
        (re.sub(r"\d+", lambda n: n[0].zfill(12), tick), 0) if isinstance(tick, str) else ("", tick)
        for tick in ticks
    ]


def _name(before: Sequence[str], ticks: Sequence[Tick], axis: str) -> str:
    parts = [
        tick if isinstance(tick, str) else f"{word} {tick:g}"
        for word, tick in zip(before, ticks, strict=True)
        if axis == "P" or isinstance(tick, str)
    ]
    return ", ".join(parts)


def _gap(numbers: Sequence[float]) -> str:
    """The first gap in numbers that otherwise rise evenly, in words, or ""."""
    steps = [round(after - before, 6) for before, after in itertools.pairwise(numbers)]
    if not steps:
        return ""
    usual, count = Counter(steps).most_common(1)[0]
    skips = [i for i, step in enumerate(steps) if step > 1.5 * usual]
    if not skips or 2 * count <= len(steps):
        return ""
    return f"from {numbers[skips[0]]:g} to {numbers[skips[0] + 1]:g}"
