"""The wave that an objective collects from a point, after Gibson and Lanni.

Lengths are in micrometres. A ray is named by s = n sin(angle), which refraction keeps: it runs from
0 to the NA. In a medium of index n the ray gains the phase k z sqrt(n^2 - s^2) over a distance z,
with k = 2 pi / wavelength. Past the critical angle that root is imaginary, and the wave decays.
An emitter beyond the focus thus arrives as a diverging wave, exp(+i k r).

The image is an incoherent sum of modes. Mode m is a radial field

    U_m(r) = integral of amplitude_m(s) exp(i phase(s)) J_m(k s r) over the pupil's area.

The scalar model has m = 0 alone; the vectorial one, of freely turning dipoles, has m = 0, 1 and 2.
Optics that follow (lenslets) act on U_m cos(m azimuth) and U_m sin(m azimuth), each on its own.

A wavefront W(s, azimuth) adds the phase 2 pi W. The ray (s, azimuth) is the plane wave
exp(+i k s r cos(azimuth - a)) at the image's point (r, a). If W depends on the azimuth, it spreads
each mode over many orders m, which interfere.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Floats
from refocal.optics.harmonics import bessel_table, harmonic_orders, harmonic_transform
from refocal.optics.zernike import zernike, zernike_orders

Complexes = NDArray[np.complexfloating]

PANEL_NODES = 32
PANEL_RADIANS = 96.0
"""The largest phase range that one Gauss-Legendre panel integrates to within 1e-4."""
NEGLIGIBLE = 1e-12
"""Evanescent waves below this are set to 0, as denormal numbers slow products greatly."""
AZIMUTHS = np.arange(256) * 2 * np.pi / 256
LEFT_OUT = 2e-5
"""The share of the pupil's light in the azimuthal orders that are left out."""


@dataclass(frozen=True)
class Pupil:
    """An objective, its media and one wavelength. `Objective.pupil` makes one from a recipe."""

    wavelength_um: float
    na: float
    immersion_index: float
    sample_index: float
    coverslip_index: float
    layers: tuple[tuple[float, float], ...] = ()
    """(index, thickness) of layers that the design lacks. One that only it has is negative."""
    vectorial: bool = False
    aplanatic: bool = False
    """Gives the scalar model Debye's sqrt(cos) apodisation, which the vectorial one always has."""
    zernike_um: tuple[tuple[int, float], ...] = ()
    """The wavefront, as (ANSI index, RMS path). A path is the same at every wavelength."""
    rim_transmission: float = 1.0
    """The intensity at the rim of a Gaussian apodisation."""

    @property
    def wavenumber(self) -> float:
        return 2 * np.pi / self.wavelength_um

    @property
    def is_matched(self) -> bool:
        """Whether the media cause no aberration at any depth."""
        return self.sample_index == self.immersion_index and not self.layers

    @property
    def is_round(self) -> bool:
        """Whether the wavefront is the same at every azimuth."""
        return not any(zernike_orders(index)[1] for index, _ in self.zernike_um)

    @property
    def axial_period_um(self) -> float:
        """The finest period along z in the image: about the length of the focal spot."""
        index = self.immersion_index
        return self.wavelength_um / (index - float(np.sqrt(index**2 - self.na**2)))

    def focus_phase(self, focus_um: Floats, s: Floats) -> Floats:
        """The phase that stage travel adds, with axes (focus, ray)."""
        return -self.wavenumber * np.outer(focus_um, _axial(self.immersion_index, s).real)

    def depth_phase(self, depth_um: Floats, s: Floats) -> Complexes:
        """The phase from depth and mismatched layers, with axes (depth, ray)."""
        path = np.outer(np.maximum(depth_um, 0), _axial(self.sample_index, s))
        immersion = _axial(self.immersion_index, s)
        path += np.outer(np.minimum(depth_um, 0), immersion)
        for index, thickness in self.layers:
            # Less the immersion that it stands in for, so that the paraxial focus stays put.
            path += thickness * (_axial(index, s) - self.immersion_index / index * immersion)
        return self.wavenumber * path

    def wavefront_phase(self, s: Floats, azimuth: Floats) -> Floats:
        """The phase of the Zernike terms, for rays whose two coordinates broadcast."""
        path = np.zeros(np.broadcast_shapes(s.shape, azimuth.shape))
        for index, rms in self.zernike_um:
            path += rms * zernike(index, s / self.na, azimuth)
        return self.wavenumber * path

    def amplitudes(self, s: Floats) -> Complexes:
        """Each mode's amplitude, with axes (mode, ray), to within a common factor."""
        ni, ng, ns = self.immersion_index, self.coverslip_index, self.sample_index
        zi, zg, zs = _axial(ni, s), _axial(ng, s), _axial(ns, s)
        apodisation: Complexes = np.ones_like(zi)
        if self.vectorial or self.aplanatic:
            apodisation *= np.sqrt(ni / zi)
        apodisation *= self.rim_transmission ** ((s / self.na) ** 2 / 2)
        if not self.vectorial:
            return apodisation[None]
        # Fresnel's transmission through both faces of the coverslip, for s and p polarisation.
        ts = 4 * zi * zg / ((zi + zg) * (zg + zs))
        tp = 4 * zi * zg / ((zi * ng / ni + zg * ni / ng) * (zg * ns / ng + zs * ng / ns))
        modes = np.stack([ts + tp * zs / ns, 2**0.5 * tp * s / ns, ts - tp * zs / ns])
        return np.asarray(apodisation * modes)

    def quadrature(
        self, focus_um: Floats, depth_um: Floats, radius_um: Floats
    ) -> tuple[Floats, Floats]:
        """Quadrature nodes (rays) and weights (pupil areas), dense enough for these positions."""
        depths = np.clip([-np.inf, 0, np.inf], np.min(depth_um), np.max(depth_um))
        foci = np.array([np.min(focus_um), np.max(focus_um)])
        nodes, weights = _gauss_legendre()
        rays, areas = [], []
        for zone in self._zones():
            s, _ = zone.rays(np.linspace(0, zone.end, 129))
            phase = self.focus_phase(foci, s)[:, None] + self.depth_phase(depths, s).real
            turns = np.abs(np.diff(phase)).max(axis=(0, 1))
            turns += self.wavenumber * np.max(radius_um) * np.diff(s)
            turns += np.abs(np.diff(self.wavefront_phase(s, AZIMUTHS[::8, None]))).max(axis=0)
            panels = int(turns.max() * len(turns) / PANEL_RADIANS) + 1
            half = zone.end / panels / 2
            s, density = zone.rays(half * (2 * np.arange(panels)[:, None] + 1 + nodes).ravel())
            rays.append(s)
            areas.append(density * half * np.tile(weights, panels))
        return np.concatenate(rays), np.concatenate(areas) * 2 * np.pi / self.wavelength_um**2

    def field(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Complexes:
        """U_m with axes (mode, focus, depth, radius), scaled so that it gives `intensity`."""
        if not self.is_round:
            raise ValueError("Only a round pupil has radial modes.")
        parts = np.array(list(self._fields(focus_um, depth_um, radius_um))).swapaxes(0, 1)
        return np.asarray(parts[:, :, 0::2] + 1j * parts[:, :, 1::2])

    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        """Light per area, with axes (focus, depth, radius). A plane integrates to 1 at depth 0.

        It is the mean over the azimuth.
        """
        light = np.empty((len(focus_um), len(depth_um), len(radius_um)), np.float32)
        for plane, parts in zip(light, self._fields(focus_um, depth_um, radius_um), strict=True):
            squares = np.einsum("mdr,mdr->dr", parts, parts)
            np.add(squares[0::2], squares[1::2], out=plane)
        return light

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        """The light's series in the azimuth, with axes (term, focus, depth, radius)."""
        if self.is_round:
            return self.intensity(focus_um, depth_um, radius_um)[None]
        highest = _highest_order(self)
        # Higher terms of the square are left out too, and none of them folds onto these.
        forth, back = harmonic_transform(2 * highest + 1, 3 * highest + 1)
        forth[:, 1:] *= 2**0.5
        shape = len(depth_um), len(radius_um)
        light = np.empty((len(back), len(focus_um), *shape), np.float32)
        for plane, parts in enumerate(self._fields(focus_um, depth_um, radius_um)):
            fields = forth @ parts.reshape(-1, len(back), 2 * shape[0] * shape[1])
            fields = fields.reshape(-1, len(forth), shape[0], 2, shape[1])
            squares = np.einsum("madpr,madpr->adr", fields, fields)
            light[:, plane] = np.tensordot(back, squares, 1)
        return light

    def light(self, depth_um: Floats) -> Floats:
        """What `intensity` integrates to in any plane. It falls as the evanescent waves decay."""
        s, areas = self.quadrature(np.zeros(1), np.zeros(1), np.zeros(1))
        power = np.sum(np.abs(self.amplitudes(s)) ** 2, axis=0) * areas
        return np.asarray(np.exp(-2 * self.depth_phase(depth_um, s).imag) @ power / power.sum())

    def best_focus_um(self, depth_um: Floats) -> Floats:
        """Where the light on the axis peaks, smoothed so that it cannot jump between lobes.

        The Zernike terms have no say in it.
        """
        if self.is_matched:
            return depth_um
        depths, foci = _focus_curve(replace(self, zernike_um=()))
        deep_slope = (foci[-1] - foci[-2]) / (depths[-1] - depths[-2])
        beyond = np.minimum(depth_um, 0) + deep_slope * np.maximum(depth_um - depths[-1], 0)
        return np.asarray(np.interp(depth_um, depths, foci) + beyond)

    def _fields(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Iterator[Floats]:
        """For each focus, (mode, 2 x depth, radius): real and imaginary parts in turn."""
        s, areas = self.quadrature(focus_um, depth_um, radius_um)
        amplitudes = self.amplitudes(s)
        amplitudes *= areas / np.sqrt(np.sum(np.abs(amplitudes) ** 2 * areas))  # By Parseval.
        orders, amplitudes = self._aberrated(s, amplitudes)
        tables = bessel_table(int(orders.max()) + 1, self.wavenumber * np.outer(s, radius_um))[
            orders
        ]
        waves = np.exp(1j * self.depth_phase(depth_um, s)).T
        waves[np.abs(waves) < NEGLIGIBLE] = 0
        by_depth = (amplitudes[:, :, None] * waves).astype(np.complex64, order="C")
        for defocus in np.exp(1j * self.focus_phase(focus_um, s)).astype(np.complex64):
            yield (by_depth * defocus[:, None]).view(np.float32).swapaxes(1, 2) @ tables

    def _aberrated(self, s: Floats, modes: Complexes) -> tuple[NDArray[np.intp], Complexes]:
        """The orders and the amplitudes of the radial fields into which the modes spread."""
        if self.is_round:
            return np.arange(len(modes)), modes * np.exp(1j * self.wavefront_phase(s, AZIMUTHS[:1]))
        orders = harmonic_orders(2 * _highest_order(self) + 1)
        forth, back = harmonic_transform(len(orders), len(AZIMUTHS))
        own = harmonic_orders(2 * len(modes) - 1)
        pupils = modes[own, None] * forth.T[: len(own), :, None]
        terms = back @ (pupils * np.exp(1j * self.wavefront_phase(s, AZIMUTHS[:, None])))
        terms *= (1j**orders / np.where(orders, 2**0.5, 1))[:, None]  # The squares add up.
        return np.tile(orders, len(own)), terms.reshape(-1, len(s))

    def _zones(self) -> list[_Zone]:
        index = min(self.sample_index, self.immersion_index)
        zones = [_Zone(index, float(np.arcsin(min(self.na / index, 1))), evanescent=False)]
        if self.na > index:
            zones.append(_Zone(index, float(np.sqrt(self.na**2 - index**2)), evanescent=True))
        return zones


@dataclass(frozen=True)
class _Zone:
    """One side of the critical angle, in a variable from 0 to `end` that removes the kink there."""

    index: float
    end: float
    evanescent: bool

    def rays(self, t: Floats) -> tuple[Floats, Floats]:
        """s, and s ds/dt."""
        if self.evanescent:
            return np.hypot(self.index, t), t
        return self.index * np.sin(t), self.index**2 * np.sin(t) * np.cos(t)


def _axial(index: float, s: Floats) -> Complexes:
    return np.asarray(np.sqrt(index**2 - s**2 + 0j))


@lru_cache(maxsize=1)
def _gauss_legendre() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(PANEL_NODES)


@lru_cache(maxsize=32)
def _highest_order(pupil: Pupil) -> int:
    """The azimuthal order up to which the fields are summed."""
    s = pupil.na * np.sqrt((np.arange(32) + 0.5) / 32)
    waves = np.exp(1j * pupil.wavefront_phase(s[:, None], AZIMUTHS))
    power = np.mean(np.abs(np.fft.fft(waves, norm="forward")) ** 2, axis=0)
    by_order = np.bincount(np.abs(np.fft.fftfreq(len(power)) * len(power)).astype(int), power)
    highest = np.count_nonzero(1 - np.cumsum(by_order) > LEFT_OUT) + 2 * pupil.vectorial
    return int(np.clip(highest, 1, len(AZIMUTHS) // 2 - 1))


@lru_cache(maxsize=32)
def _focus_curve(pupil: Pupil) -> tuple[Floats, Floats]:
    """Depths and their best foci. Along the axis, the field is a Fourier transform of the pupil."""
    rays, padding, sharpness = 512, 4, 8
    index, period = pupil.immersion_index, pupil.axial_period_um
    axial = index - (np.arange(rays) + 0.5) / rays * pupil.wavelength_um / period
    s = np.sqrt(index**2 - axial**2)
    depths = period * np.sinh(np.linspace(0, 7, 57))
    paraxial = depths * index / pupil.sample_index
    phase = pupil.depth_phase(depths, s) + pupil.focus_phase(paraxial, s)
    spectrum = pupil.amplitudes(s)[0] * axial * np.exp(1j * phase)
    spectrum[:, 1:][np.abs(np.diff(phase.real)) > np.pi] = 0  # These rays would alias.
    modulus = np.abs(np.fft.ifft(spectrum, rays * padding))
    weights = (modulus / modulus.max(axis=1, keepdims=True)) ** (2 * sharpness)
    shifts = np.fft.fftfreq(rays * padding) * rays * period
    foci = paraxial + weights @ shifts / weights.sum(axis=1)
    # Where a brighter lobe takes over from behind, keep some progress.
    least = 0.25 * paraxial
    return depths, np.maximum.accumulate(foci - least) + least
