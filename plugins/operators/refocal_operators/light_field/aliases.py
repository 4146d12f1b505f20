"""Spectra, sorted into the aliases of each frequency k."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
import scipy.fft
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

    def multiplicities(self) -> Integers:
        """How many of each k's images differ: a k on a mirror has some of them twice."""
        mirrors = 2 * self.steps % np.reshape(self.periods, (2, 1)) == 0
        swaps = 1 + (self.is_square & (self.steps[0] != self.steps[1]))
        return np.asarray(swaps * np.prod(2 - mirrors, axis=0))


@dataclass(frozen=True)
class _Tables:
    """Where each alias lies in the first columns of a half spectrum, and the reverse.

    A slot is a real or an imaginary part, which hold Hartley's values at f and at -f.
    """

    aliases: int
    columns: int
    slots: Array
    """The slot of each (alias, k, symmetry)."""
    sources: Array
    """The (alias, k, symmetry) of each slot. One more alias stands for all that are left out."""


type _Task = tuple[int, slice, _Tables]


class AliasTransform:
    """The transform of planes (frames, planes, y, x) to spectra (frames, aliases, k, symmetry).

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
        self.device, self.lattice, self._count = device, lattice, count
        self.shape = height, width = (lattice.periods[0] * count, lattice.periods[1] * count)
        self._kept, self._starts = kept, [0, *accumulate(kept)]
        self._in_place = {"overwrite_x": True} if device.fft is scipy.fft else {}
        # Planes whose aliases reach equally far share their tables.
        reach = np.maximum.accumulate(np.maximum(*np.divmod(aliases, count)).max(axis=0))
        spans = device.spans(len(kept), height * width)
        levels = [int(np.sum(reach <= reach[max(kept[span]) - 1])) for span in spans]
        distinct = sorted(set(levels), reverse=True)
        built = device.each(partial(self._tables, aliases), distinct)
        tables = dict(zip(distinct, built, strict=True))
        self._groups = [(span, tables[level]) for span, level in zip(spans, levels, strict=True)]
        y, x = (
            np.exp(2j * np.pi * frequencies * (first + (count - 1) / 2))
            for frequencies, first in zip(
                (np.fft.fftfreq(height), np.fft.rfftfreq(width)), start, strict=True
            )
        )
        self._phases = device.array(y[:, None] * (1 + 1j), "complex64") * device.array(
            x, "complex64"
        )
        self._inverse_phases = device.xp.conj(self._phases) / 2

    def forward(self, planes: Array) -> Array:
        device, fft = self.device, self.device.fft
        images = self.lattice.size, self.lattice.symmetries
        spectra = device.empty((planes.shape[0], self._starts[-1], *images))

        def transform(task: _Task) -> None:
            frame, span, tables = task
            half = fft.rfft(planes[frame, span, ...], n=self.shape[1], norm="ortho")
            half = half[..., : tables.columns]
            half = fft.fft(half, n=self.shape[0], axis=-2, norm="ortho", **self._in_place)
            slots = device.as_pairs(half * self._phases[:, : tables.columns])
            self._flip_nyquist(slots)
            if span.stop - span.start == 1:
                self._take(
                    slots, tables.slots, spectra[frame : frame + 1, self._aliases(span.start), ...]
                )
                return
            padded = device.empty((slots.shape[0], max(self._kept[span]), *images))
            self._take(slots, tables.slots, padded)
            for index, z in enumerate(range(span.start, span.stop)):
                spectra[frame, self._aliases(z), ...] = padded[index, : self._kept[z], ...]

        self._each(transform, planes.shape[0])
        return spectra

    def inverse(self, spectra: Array, out: Array) -> Array:
        device, fft = self.device, self.device.fft

        def transform(task: _Task) -> None:
            frame, span, tables = task
            count = span.stop - span.start
            padded = device.empty((count, tables.aliases + 1, *spectra.shape[2:]))
            padded[:, min(self._kept[span]) :, ...] = 0
            for index, z in enumerate(range(span.start, span.stop)):
                padded[index, : self._kept[z], ...] = spectra[frame, self._aliases(z), ...]
            slots = device.empty((count, self.shape[0], 2 * tables.columns))
            self._take(padded, tables.sources, slots)
            self._flip_nyquist(slots)
            half = device.as_complex(slots)
            half *= self._inverse_phases[:, : tables.columns]
            half = fft.ifft(half, axis=-2, norm="ortho", **self._in_place)[:, : out.shape[2], :]
            planes = fft.irfft(half, n=self.shape[1], norm="ortho")
            out[frame, span, ...] = planes[..., : out.shape[3]]

        self._each(transform, out.shape[0])
        return out

    def _aliases(self, z: int) -> slice:
        return slice(self._starts[z], self._starts[z + 1])

    def _each(self, transform: Callable[[_Task], None], frames: int) -> None:
        tasks = [(frame, *group) for group in self._groups for frame in range(frames)]
        if len(tasks) > 1:
            self.device.each(transform, tasks)
        else:  # A lone image spreads each of its steps over the threads instead.
            with scipy.fft.set_workers(getattr(self.device, "threads", 1)):
                transform(*tasks)

    def _take(self, values: Array, indices: Array, out: Array) -> None:
        """Fills each plane of `out` from the same one of `values`, by the first indices."""
        device = self.device.compiling((len(self._kept), *self.shape))
        planes, size = out.shape[0], math.prod(out.shape[2:])
        values = device.xp.reshape(values, (planes, -1))

        def take(span: slice) -> None:
            part = indices[span.start * size : span.stop * size]
            device.take_into(values, part, out[:, span, ...])

        device.each(take, device.spans(out.shape[1], planes * size))

    def _flip_nyquist(self, slots: Array) -> None:
        """An even count puts the centre between samples: +Nyquist is then minus -Nyquist."""
        if self._count % 2 == 0:
            slots[:, self.shape[0] // 2, 1::2] *= -1
            if slots.shape[2] > self.shape[1]:
                slots[:, :, -2] *= -1

    def _tables(self, aliases: Integers, level: int) -> _Tables:
        """The tables of the first `level` aliases, computed on the device, as they are large."""
        device, xp, lattice, count = self.device, self.device.xp, self.lattice, self._count
        height, is_square = self.shape[0], lattice.is_square

        def integers(values: Integers) -> Array:
            return device.array(values, "int32")

        numbers = alias_numbers(count)[np.stack(np.divmod(aliases[:, :level].T, count))]
        along = lattice.steps[:, None] + np.reshape(lattice.periods, (2, 1, 1)) * numbers
        columns = int(np.abs(along if is_square else along[1]).max()) + 1
        y, x = (integers(each[..., None]) for each in along)
        flips = np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
        y, x = y * integers(flips[0]), x * integers(flips[1])
        if is_square:
            y, x = xp.concat([y, x], axis=2), xp.concat([x, y], axis=2)
        slots = xp.where(x < 0, -y % height * columns - x, y % height * columns + x) * 2
        slots += xp.astype(x < 0, xp.int32)

        sides = np.array([1, -1])
        (step_y, flip_y, alias_y), (step_x, flip_x, alias_x) = (
            map(integers, _located(frequencies * sides, period, count))
            for frequencies, period in zip(
                (np.arange(height)[:, None, None], np.arange(columns)[:, None]),
                lattice.periods,
                strict=True,
            )
        )
        alias, symmetry = alias_y * count + alias_x, 2 * flip_y + flip_x
        if is_square:
            is_swapped, larger = step_x > step_y, xp.maximum(step_y, step_x)
            k = larger * (larger + 1) // 2 + xp.minimum(step_y, step_x)
            alias = xp.where(is_swapped, alias_x * count + alias_y, alias)
            symmetry = xp.where(is_swapped, 4 + 2 * flip_x + flip_y, symmetry)
        else:
            k = step_y * (lattice.periods[1] // 2 + 1) + step_x
        ranks = integers(np.minimum(np.argsort(aliases, axis=1), level).ravel())
        rank = xp.take(ranks, xp.reshape(k * count**2 + alias, (-1,)))
        sources = (xp.reshape(rank, k.shape) * lattice.size + k) * lattice.symmetries + symmetry
        slots, sources = (xp.astype(xp.reshape(t, (-1,)), xp.int64) for t in (slots, sources))
        return _Tables(level, columns, slots, sources)


def _located(frequencies: Integers, period: int, count: int) -> tuple[Integers, Integers, Integers]:
    """For frequencies along one axis: the step of k, whether it is mirrored, and the alias."""
    is_mirrored = 2 * (frequencies % period) > period
    number, step = np.divmod(np.where(is_mirrored, -frequencies, frequencies), period)
    return step, is_mirrored.astype(int), np.argsort(alias_numbers(count) % count)[number % count]
