"""ICS 1 and 2, as Huygens writes them. DIPlib reads the pixels, but passes on no optics."""

import locale
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from refocal.io import metadata
from refocal.io.extras import library
from refocal.io.metadata import ChannelMetadata
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, check_size, shape_of

ORIGIN = "the ICS header"
_HEADER_BYTES = 1 << 20
_TENSORS = ("channel", "channels", "probe", "probes", "tensor", "rgb", "srgb", "srgba")
"""The axes that DIPlib takes for the samples of a pixel."""
_AXES = {axis.lower(): axis for axis in "TCZYX"} | {"time": "T"}
_AXES |= dict.fromkeys(("ch", "p", *_TENSORS), "C")
_LOCALE_LOCK = threading.Lock()


@contextmanager
def _locale_kept() -> Iterator[None]:
    """DIPlib leaves the process in the C locale, where Python takes text files for ASCII."""
    with _LOCALE_LOCK:
        before = locale.setlocale(locale.LC_ALL)
        try:
            yield
        finally:
            locale.setlocale(locale.LC_ALL, before)


class _Header:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            content = file.read(_HEADER_BYTES)
        field, line = content[:1], content[1:2]  # The file begins with its two separators.
        text = content.partition(line + b"end")[0]
        self._rows = [
            [word.decode("utf-8" if b"\xc2" in word else "latin-1").strip() for word in words]
            for words in (row.split(field) for row in text.split(line))
        ]

    def values(self, *key: str) -> list[str]:
        return next((row[len(key) :] for row in self._rows if tuple(row[: len(key)]) == key), [])

    def by_axis(self, *key: str) -> dict[str, str]:
        labels = (label.lower() for label in self.values("layout", "order") if label)
        return dict(zip(labels, self.values(*key), strict=False))

    def sensor(self, name: str, c: int) -> float | None:
        """A channel's value, unless Huygens marks it as a default of its own."""
        values, states = (self.values("sensor", kind, name) for kind in ("s_params", "s_states"))
        value, state = (each[min(c, len(each) - 1)] if each else "" for each in (values, states))
        return None if state == "default" else metadata.number(value)


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    dip = library("diplib", "ics", path)
    with _locale_kept():
        info = dip.ImageReadICSInfo(str(path))
    header = _Header(path)
    sizes = header.by_axis("layout", "sizes")
    # DIPlib's order, which NumPy reverses: x, y, z, the others as they are stored, and a tensor.
    labels = [label for label in sizes if label != "bits"]
    labels.sort(key=lambda label: {"x": 0, "y": 1, "z": 2}.get(label, 3 + (label in _TENSORS)))
    axes = "".join(_AXES.get(label, "Q") for label in reversed(labels))
    shape = tuple(int(sizes[label]) for label in reversed(labels))
    check_size(axes, shape)
    # Huygens stores the rows from the bottom up. They are turned over, as in Fiji.
    is_huygens = "SVI" in " ".join(header.values("history", "software"))

    @_locale_kept()
    def fetch(region: Region) -> Pixels:
        *outer, y, x = region
        y = slice(shape[-2] - y.stop, shape[-2] - y.start) if is_huygens else y
        roi = [slice(part.start, part.stop - 1, 1) for part in (*outer, y, x)][::-1]  # Inclusive.
        if info["tensorElements"] > 1:  # Asked for one element, DIPlib 3.6 gives the first.
            image = dip.ImageReadICS(str(path), roi[:-1])
            block = np.moveaxis(np.asarray(image), -1, 0)[region[0]]
        else:
            block = dip.ImageReadICS(str(path), roi)
        return np.array(block).reshape(shape_of(region))[..., :: -1 if is_huygens else 1, :]

    units = header.by_axis("parameter", "units")
    scales, origins = (header.by_axis("parameter", key) for key in ("scale", "origin"))
    voxel, stage = (
        [metadata.micrometres(values.get(axis), units.get(axis)) for axis in "zyx"]
        for values in (scales, origins)
    )
    image = StoredImage(
        axes,
        shape,
        fetch((slice(0, 1),) * len(shape)).dtype,
        fetch,
        files=[file for end in (".ids", ".ids.gz") if (file := path.with_suffix(end)).is_file()],
        metadata=metadata.sampling(ORIGIN, voxel)
        | metadata.stated(ORIGIN, time_step_s=metadata.seconds(scales.get("t"), units.get("t"))),
        channels=[_channel(header, c) for c in range(shape[axes.index("C")] if "C" in axes else 1)],
        stages_um=[stage] if any(stage) else (),
    )
    return [image]


def _channel(header: _Header, c: int) -> ChannelMetadata:
    kinds = header.values("sensor", "type") or [""]
    kind = kinds[min(c, len(kinds) - 1)]
    na, emission_nm = header.sensor("NumAperture", c), header.sensor("LambdaEm", c)
    # Huygens gives the pinhole's radius in the specimen, in nanometres.
    per_nm = na / (0.61 * emission_nm) if na and emission_nm else None
    known = metadata.modality(ORIGIN, kind.replace("Nipkow", "spinning")) | metadata.stated(
        ORIGIN,
        na=na,
        immersion_index=header.sensor("RefrInxLensMedium", c),
        emission_nm=emission_nm,
        excitation_nm=header.sensor("LambdaEx", c),
        pinhole_au=metadata.scaled(header.sensor("PinholeRadius", c), per_nm),
    )
    if (header.sensor("ExPhotonCnt", c) or 1) > 1:
        known |= metadata.modality(ORIGIN, "two-photon")
    return metadata.channel("", known)
