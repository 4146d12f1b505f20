"""Spectra, sorted into the aliases of each frequency k."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from refocal import Array, Device

Integers = NDArray[np.integer]


def alias_numbers(count: int) -> Integers:
    """0, -1, 1, -2, ...: for k from 0 to 1/2, the order in which |k + m| grows."""
    index = np.arange(count)
    return (index + 1) // 2 * (-1) ** index


class Lattice:
    """The frequencies k of a field that repeats after some lenslets, less their mirror images.

    Each is `steps / periods`. Its four or eight images share its matrix.
    """

    def __init__(self, periods: tuple[int, int]) -> None:
        self.periods = periods
        self.is_square = periods[0] == periods[1]
        self.symmetries = 8 if self.is_square else 4
        steps = np.indices((periods[0] // 2 + 1, periods[1] // 2 + 1)).reshape(2, -1)
        self.steps = steps[:, steps[1] <= steps[0]] if self.is_square else steps
        self.size = self.steps.shape[1]

    def nearest_aliases(self, count: int) -> Integers:
        """For each k, the count x count aliases from the lowest frequency up, as flat indices."""
        y, x = self.steps[..., None] / np.reshape(self.periods, (2, 1, 1)) + alias_numbers(count)
        radii = (y[:, :, None] ** 2 + x[:, None, :] ** 2).reshape(self.size, -1)
        return np.argsort(radii, axis=1, kind="stable")

    def every_alias(self, count: int) -> Integers:
        """The same aliases, row by row."""
        return np.broadcast_to(np.arange(count**2), (self.size, count**2))

    def frequencies(self, aliases: Integers, count: int) -> tuple[Integers, Integers]:
        """The frequencies along y and x, in cycles per period, with axes (k, symmetry, alias)."""
        numbers = alias_numbers(count)[np.stack(np.divmod(aliases, count))]
        y, x = self.steps[..., None] + np.reshape(self.periods, (2, 1, 1)) * numbers
        ys, xs = [y, y, -y, -y], [x, -x, x, -x]
        if self.is_square:
            ys, xs = ys + xs, xs + ys
        return np.stack(ys, axis=1, dtype=np.int32), np.stack(xs, axis=1, dtype=np.int32)

    def distinct(self) -> NDArray[np.bool_]:
        """Axes (k, symmetry): true once for each image, though a k on a mirror has it twice."""
        y, x = self.frequencies(self.every_alias(1), 1)
        cells = y % self.periods[0] * self.periods[1] + x % self.periods[1]
        first = np.zeros(cells.size, bool)
        first[np.unique(cells, return_index=True)[1]] = True
        return first.reshape(self.size, self.symmetries)


class AliasTransform:
    """The transform of planes (frames, planes, y, x) to spectra (k, frames x symmetries, aliases).

    The spectra are Hartley's, real part less imaginary part, about the centre of a lenslet: a real
    matrix acts on them as it does on Fourier's. The transform is orthogonal, so where aliases are
    left out, `inverse` is still the adjoint of `forward`. Small planes are padded at their ends.
    """

    def __init__(
        self,
        device: Device,
        lattice: Lattice,
        count: int,
        aliases: Integers,
        kept: Sequence[int],
        start: Sequence[int],
    ) -> None:
        """Lenslets of `count` values begin at `start`. Plane z keeps `aliases[:, : kept[z]]`."""
        self.device, self.lattice = device, lattice
        self.shape = (lattice.periods[0] * count, lattice.periods[1] * count)
        self.width = sum(kept)
        spans = device.spans(len(kept), self.shape[0] * self.shape[1])

        @cache
        def tables(kept: tuple[int, ...]) -> _Tables:
            return _Tables(device, lattice, count, aliases, kept)

        built = device.each(lambda span: tables(tuple(kept[span])), spans)
        self._groups = [
            (span, slice(sum(kept[: span.start]), sum(kept[: span.stop])), each)
            for span, each in zip(spans, built, strict=True)
        ]
        y, x = (
            np.exp(2j * np.pi * frequencies * (first + (count - 1) / 2))
            for frequencies, first in zip(_half_spectrum(self.shape), start, strict=True)
        )
        phases = np.outer(y * (1 + 1j), x).astype(np.complex64)
        self._to_hartley = device.array(phases, "complex64")
        self._from_hartley = device.array(phases.conj() / 2, "complex64")

    def forward(self, planes: Array) -> Array:
        device, xp, fft = self.device, self.device.xp, self.device.fft
        size, symmetries = self.lattice.size, self.lattice.symmetries
        spectra = device.empty((size, planes.shape[0] * symmetries, self.width))

        def transform(task: _Task) -> None:
            frame, (span, aliases, tables) = task
            half = fft.rfft(planes[frame, span, ...], n=self.shape[1], norm="ortho")
            half = fft.fft(half[..., : tables.columns], n=self.shape[0], axis=-2, norm="ortho")
            half *= self._to_hartley[:, : tables.columns]
            values = device.take(device.as_pairs(xp.reshape(half, (-1,))), tables.slots)
            values *= tables.slot_signs
            rows = slice(frame * symmetries, (frame + 1) * symmetries)
            spectra[:, rows, aliases] = xp.reshape(values, (size, symmetries, -1))

        device.each(transform, self._tasks(planes))
        return spectra

    def inverse(self, spectra: Array, out: Array) -> Array:
        device, xp, fft = self.device, self.device.xp, self.device.fft
        symmetries = self.lattice.symmetries

        def transform(task: _Task) -> None:
            frame, (span, aliases, tables) = task
            rows = slice(frame * symmetries, (frame + 1) * symmetries)
            values = device.take(xp.reshape(spectra[:, rows, aliases], (-1,)), tables.sources)
            values *= tables.source_signs
            half = xp.reshape(device.as_complex(values), (-1, self.shape[0], tables.columns))
            half *= self._from_hartley[:, : tables.columns]
            half = fft.ifft(half, axis=-2, norm="ortho")[:, : out.shape[2], :]
            planes = fft.irfft(half, n=self.shape[1], norm="ortho")
            out[frame, span, ...] = planes[..., : out.shape[3]]

        device.each(transform, self._tasks(out))
        return out

    def _tasks(self, planes: Array) -> list[_Task]:
        return [(frame, group) for group in self._groups for frame in range(planes.shape[0])]


class _Tables:
    """Where each alias lies in the half spectra of some planes, and the reverse.

    A slot is a real or an imaginary part, which hold Hartley's values at f and at -f.
    """

    def __init__(
        self, device: Device, lattice: Lattice, count: int, aliases: Integers, kept: Sequence[int]
    ) -> None:
        height, width = shape = (lattice.periods[0] * count, lattice.periods[1] * count)

        def locate(y: Integers, x: Integers) -> tuple[Integers, NDArray[np.float32]]:
            # An even count puts the centre between samples: +Nyquist is then minus -Nyquist.
            flipped = ((2 * y == height) ^ (2 * x == width)) & (count % 2 == 0)
            return y % height * width + x % width, 1 - 2 * flipped.astype(np.float32)

        y, x = lattice.frequencies(aliases[:, : max(kept)], count)
        self.columns = int(np.abs(x).max()) + 1
        bins, signs = locate(y, x)
        slot_y = np.rint(_half_spectrum(shape)[0] * height).astype(np.int32)[:, None, None]
        slot_x = np.arange(self.columns, dtype=np.int32)[:, None]
        sides = np.array([1, -1], np.int32)
        slot_bins, slot_signs = locate(slot_y * sides, slot_x * sides)
        slot_bins, slot_signs = slot_bins.ravel(), slot_signs.ravel()
        slot_of_bin = np.zeros(height * width, np.int64)
        slot_of_bin[slot_bins] = np.arange(slot_bins.size)
        slots = slot_of_bin[bins]

        # For the way back: each slot's k and symmetry, as a row, and its alias.
        distinct = lattice.distinct()
        source_of_bin = np.full(height * width, -1)
        source_of_bin[bins[distinct]] = np.arange(bins.size).reshape(bins.shape)[distinct]
        sources = source_of_bin[slot_bins]
        source_signs = np.where(sources >= 0, signs.ravel()[sources] * slot_signs, 0)
        row, alias = np.divmod(np.maximum(sources, 0), max(kept))
        signs *= slot_signs[slots]

        def joined(parts: Sequence[NDArray[np.number]], dtype: str) -> Array:
            return device.array(np.concatenate(parts, axis=-1).ravel(), dtype)

        starts = np.cumsum([0, *kept])
        by_plane = [slots[..., :size] + z * slot_bins.size for z, size in enumerate(kept)]
        self.slots = joined(by_plane, "int64")
        self.slot_signs = joined([signs[..., :size] for size in kept], "float32")
        row *= starts[-1]
        by_plane = [row + np.minimum(alias, size - 1) + starts[z] for z, size in enumerate(kept)]
        self.sources = joined(by_plane, "int64")
        self.source_signs = joined([source_signs * (alias < size) for size in kept], "float32")


_Task = tuple[int, tuple[slice, slice, _Tables]]


def _half_spectrum(shape: tuple[int, int]) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    return np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1])
