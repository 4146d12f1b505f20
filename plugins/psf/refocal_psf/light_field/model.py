"""The recipe keys of a light-field microscope, and its field on the lenslets (Eq. 3)."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationError, model_validator

from refocal import Floats, LightFieldPsf, Optics, Pupil, RefocalError

if TYPE_CHECKING:
    from refocal_psf.light_field.lenslets import Complexes, LensletArray

GRAZING_SINE = 0.99
"""Rays closer than this to the critical angle are left out: next to no light takes them."""
STEEPEST_SINE = 0.95
"""Light on steeper rays spreads so thinly that it does not count towards the reach."""
SPARROW = 0.94
"""The two-point criterion behind Eq. 11."""
MAX_SAMPLES = 256
FADE_CYCLES = 3
"""How far the fading of a field's edge widens its band, in cycles per lenslet."""
FRINGE_LENSLETS = 2.0
"""How far diffraction carries light past the outermost ray."""


class LightFieldMicroscope(Optics, LightFieldPsf):
    """A fluorescence microscope with an array of lenslets in its image plane."""

    name = "light-field"

    magnification: float = Field(
        ge=1, le=300, description="From the specimen to the lenslets, with any relay before them."
    )
    lenslet_pitch_um: float = Field(
        ge=10, le=2000, description="The distance between neighbouring lenslets."
    )
    lenslet_focal_length_um: float = Field(
        ge=100, le=100_000, description="The lenslets' focal length, in air."
    )
    lenslet_shape: Literal["square", "round"] = Field(
        "square", description="The aperture of a lenslet. Either kind lies on a square grid."
    )
    fill_factor: float = Field(
        1.0, ge=0.2, le=1, description="A lenslet's width over the pitch. The rest is opaque."
    )
    sensor_distance_um: float | None = Field(
        None,
        ge=100,
        le=100_000,
        description="From the lenslets to the sensor. Default: lenslet_focal_length_um.",
    )
    native_depth_um: float | None = Field(
        None,
        ge=0,
        le=20_000,
        description="The native object plane's depth below the coverslip. It adds the aberration "
        "of an index mismatch; without it, the objective counts as corrected for that plane.",
    )

    @model_validator(mode="after")
    def _is_a_light_field(self) -> Self:
        if not 0.2 <= self.pupil_lenslets <= 3:
            raise RefocalError(
                f"the disc behind each lenslet would be {self.pupil_lenslets:.2g} lenslets wide, "
                "where about 1 is usual. Check na, magnification, lenslet_pitch_um and "
                "lenslet_focal_length_um; lengths are in micrometres."
            )
        if self.samples > MAX_SAMPLES:
            raise RefocalError(
                f"a lenslet would resolve {self._fresnel_number:.0f} spots across, which is too "
                "many to simulate. Check lenslet_pitch_um and lenslet_focal_length_um."
            )
        return self

    @property
    def lenslet_um(self) -> float:
        return self.lenslet_pitch_um / self.magnification

    @property
    def samples(self) -> int:
        # The intensity has twice the field's band, which is the pupil's plus the lenslet's.
        least = 4 * (self._frequency(self.na) + self._fresnel_number / 2)
        return max(8 * math.ceil(least / 8), 32)

    @property
    def pupil_lenslets(self) -> float:
        return 2 * self.na / self.magnification * self._sensor_um / self.lenslet_pitch_um

    def with_pupil(self, scale: float) -> Self:
        widest = max(self.na, GRAZING_SINE * self.immersion_index)
        try:
            return self if scale == 1 else self.but(na=min(round(scale * self.na, 6), widest))
        except ValidationError:
            raise RefocalError(
                f"operator.pupil_scale: {scale:g} times the NA is beyond what these lenslets can "
                "be modelled with. Give a value nearer to 1, or auto."
            ) from None

    def landing(self, z_um: float, pupil_radius: Floats) -> Floats:
        frequencies, landings = self._rays(z_um)
        return np.asarray(np.interp(pupil_radius * self._frequency(self.na), frequencies, landings))

    def reach(self, z_um: float) -> float:
        _, landings = self._rays(z_um)
        return float(np.abs(landings).max()) + FRINGE_LENSLETS * max(self.pupil_lenslets, 1)

    def band(self, z_um: float) -> float:
        frequencies, landings = self._rays(z_um)
        radial, tangential = np.diff(landings) / np.diff(frequencies), landings / frequencies
        defocus = min(np.abs(radial).min(), np.abs(tangential).min())
        # Eq. 11 is near 1 / defocus. Light that crosses between lenslets carries a little more.
        return float(min(2 * frequencies[-1], 0.75 + 1.5 / max(defocus, 1e-9)))

    def images(
        self, z_um: float, offsets: Iterable[tuple[float, float]], lenslets: int
    ) -> Iterator[Floats]:
        array, fields = self._array, self._fields(z_um, lenslets, self.samples)
        for y, x in offsets:
            yield array.light(fields, (y - lenslets / 2, x - lenslets / 2))

    def image_rows(
        self, z_um: float, positions: Floats, lenslets: int
    ) -> Callable[[NDArray[np.integer]], Floats] | None:
        if self.lenslet_shape == "round":
            return None
        coarse = min(2 * math.ceil(self._frequency(self.na) + FADE_CYCLES), self.samples)
        return self._array.rows(self._fields(z_um, lenslets, coarse), positions - lenslets / 2)

    def sheet(self) -> Floats:
        pupil, origin = self._pupil, np.zeros(1)
        widest_um = self.samples * self._array.gap * self.lenslet_um
        rays, areas = pupil.quadrature(origin, origin, np.array([widest_um]))
        shares = areas * np.sum(np.abs(pupil.amplitudes(rays)) ** 2, axis=0)
        return self._array.sheet(rays * self._frequency(1.0), shares / shares.sum())

    def band_limit_per_um(self, z_um: float) -> float:
        return self.lenslet_um / (SPARROW * self._wavelength_um * abs(z_um))

    @property
    def peak_depth_um(self) -> float:
        return self.lenslet_um**2 / (2 * self._wavelength_um)

    def describe(self) -> dict[str, str]:
        disc, peak = self.pupil_lenslets, self.peak_depth_um
        match = "matched"
        if abs(disc - 1) > 0.1:
            match = "the discs overlap, which mixes views" if disc > 1 else "pixels go unused"
        limits = (
            f"{1000 * self.band_limit_per_um(z):.0f} at {z:.3g} um"
            for z in peak * 2 ** np.arange(4)
        )
        return {
            "lenslet in the specimen": f"{self.lenslet_um:.4g} um",
            "f-number match": f"objective f/{self.magnification / (2 * self.na):.3g}, "
            f"lenslets f/{self.lenslet_focal_length_um / self.lenslet_pitch_um:.3g}: {match}",
            "band limit, cycles/mm": ", ".join(limits),
            "useful depth range": f"{4 * peak / SPARROW:.3g} um to either side of the native "
            "plane; beyond, the band limit is below what the lenslets sample",
        }

    @property
    def _wavelength_um(self) -> float:
        return self.emission_nm / 1000

    @property
    def _sensor_um(self) -> float:
        return self.sensor_distance_um or self.lenslet_focal_length_um

    @property
    def _fresnel_number(self) -> float:
        return self.lenslet_pitch_um**2 / (self._wavelength_um * self.lenslet_focal_length_um)

    @property
    def _array(self) -> LensletArray:
        from refocal_psf.light_field.lenslets import LensletArray

        return LensletArray(
            fresnel_number=self._fresnel_number,
            gap=self._wavelength_um * self._sensor_um / self.lenslet_pitch_um**2,
            is_round=self.lenslet_shape == "round",
            width=self.fill_factor,
            samples=self.samples,
        )

    @property
    def _pupil(self) -> Pupil:
        pupil = self.pupil(self.emission_nm, aplanatic=True)
        pupil = replace(pupil, na=min(self.na, GRAZING_SINE * self.sample_index))
        if self.native_depth_um is None:
            return replace(pupil, immersion_index=self.sample_index)
        return pupil

    def _frequency(self, ray: float) -> float:
        """Cycles per lenslet of the plane wave that a ray n sin(angle) becomes."""
        return ray * self.lenslet_um / self._wavelength_um

    def _position(self, z_um: float) -> tuple[Floats, Floats]:
        """The pupil model's focus and depth."""
        native = np.array([self.native_depth_um or 0.0])
        return self._pupil.best_focus_um(native), native + z_um

    def _rays(self, z_um: float) -> tuple[Floats, Floats]:
        """Rays by their frequencies, and how far from the emitter each meets the lenslets."""
        pupil, (focus, depth) = self._pupil, self._position(z_um)
        edges = np.linspace(0, min(pupil.na, STEEPEST_SINE * self.sample_index), 257)
        cycles = (pupil.focus_phase(focus, edges) + pupil.depth_phase(depth, edges).real)[0]
        cycles /= 2 * np.pi
        frequencies = edges * self._frequency(1.0)
        return (frequencies[1:] + frequencies[:-1]) / 2, -np.diff(cycles) / np.diff(frequencies)

    def _fields(self, z_um: float, lenslets: int, rows: int) -> list[Complexes]:
        """The incoherent fields on a square of lenslets, of `rows` each, centred on the emitter."""
        half = lenslets * self.samples // 2
        radii = np.arange(0, half + 1, 0.25) / self.samples
        modes = self._pupil.field(*self._position(z_um), radii * self.lenslet_um)[:, 0, 0]
        # Faded over the last half lenslet, as a hard edge would diffract.
        modes *= np.sin(np.pi * np.clip(lenslets / 2 - radii, 0, 0.5)) ** 2
        modes *= self.lenslet_um / self.samples
        y, x = (np.arange(-n, n) for n in (lenslets * rows // 2, half))
        distance = np.hypot(np.arange(1 - y[0])[:, None] / rows, np.arange(half + 1) / self.samples)
        fields = []
        for order, mode in enumerate(modes):
            field = np.interp(distance, radii, mode).astype(np.complex64)[abs(y)][:, abs(x)]
            if order:
                angle = order * np.arctan2(y[:, None] / rows, x / self.samples, dtype=np.float32)
                fields += [field * np.cos(angle), field * np.sin(angle)]
            else:
                fields.append(field)
        return fields
