"""The contracts of PSF models."""

import math

import numpy as np
import pytest
from scipy.special import j0

from refocal.model.geometry import Floats
from refocal.model.light_field import LightFieldPsf
from refocal.model.psf import PsfModel, RadialPsf, SampledPsf, SnapshotPsf, StackPsf
from refocal.testing.common import ComponentConformance, assert_close, through_pickle

_AT_ZERO = np.zeros(1)
_DEPTHS_UM = np.array([0.0, 1.0, 4.0])


class PsfConformance(ComponentConformance):
    """For a PSF model of any kind. Give a fixture `psf`."""

    @pytest.fixture
    def component(self, psf: PsfModel) -> PsfModel:
        return psf

    def test_describes_itself_in_text(self, psf: PsfModel) -> None:
        assert all(isinstance(text, str) for pair in psf.describe().items() for text in pair)


class StackPsfConformance(PsfConformance):
    def test_best_focus_increases_with_depth(self, psf: StackPsf) -> None:
        focus_um = psf.best_focus_um(np.linspace(-1, 5, 13))
        assert focus_um.shape == (13,)
        assert (np.diff(focus_um) > 0).all()

    def test_nyquist_spacing_is_positive(self, psf: StackPsf) -> None:
        spacing_um = psf.nyquist_um()
        assert spacing_um is None or (len(spacing_um) == 2 and min(spacing_um) > 0)


class RadialPsfConformance(StackPsfConformance):
    """Give a fixture `psf`, which has little aberration at the coverslip."""

    @staticmethod
    def _sample(psf: RadialPsf) -> tuple[Floats, Floats, Floats]:
        detail_um = 1 / psf.band_limit_per_um
        return np.linspace(-1, 5, 7), _DEPTHS_UM, detail_um * np.arange(0, 4, 0.5)

    @staticmethod
    def _transfer(psf: RadialPsf, frequencies: Floats) -> Floats:
        """The Hankel transform of the in-focus plane, at multiples of the band limit."""
        step, support = 1 / 16, 24
        radius = np.arange(step / 2, support, step)
        focus_um, band = psf.best_focus_um(_AT_ZERO), psf.band_limit_per_um
        plane = psf.intensity(focus_um, _AT_ZERO, radius / band)[0, 0]
        taper = np.cos(np.pi / 2 * radius / support) ** 2
        rings = 2 * np.pi * radius * step / band**2 * plane * taper
        return np.asarray(j0(2 * np.pi * np.outer(frequencies, radius)) @ rings)

    def test_gives_light_by_focus_depth_and_radius(self, psf: RadialPsf) -> None:
        intensity = psf.intensity(*self._sample(psf))
        assert intensity.shape == (7, 3, 8)
        assert np.isfinite(intensity).all()
        assert intensity.min() >= -1e-3 * intensity.max()

    def test_leaves_its_arguments_unchanged(self, psf: RadialPsf) -> None:
        arguments = [axis.copy() for axis in self._sample(psf)]
        psf.intensity(*arguments)
        assert all(map(np.array_equal, arguments, self._sample(psf), strict=True))

    def test_a_value_does_not_depend_on_what_else_is_asked(self, psf: RadialPsf) -> None:
        focus, depth, radius = self._sample(psf)
        whole = psf.intensity(focus, depth, radius)
        part = through_pickle(psf).intensity(focus[1:4], depth[1:2], radius[1:5])
        assert_close(part, whole[1:4, 1:2, 1:5], 0.01, "nothing is normalised or recentred")

    def test_the_plane_in_focus_holds_unit_light(self, psf: RadialPsf) -> None:
        assert_close(self._transfer(psf, _AT_ZERO), [1], 0.1, "the plane integrates to 1")

    def test_passes_nothing_beyond_its_band_limit(self, psf: RadialPsf) -> None:
        whole, *beyond = self._transfer(psf, np.array([0, 1.1, 1.3, 1.6, 2]))
        assert np.abs(beyond).max() < 0.01 * whole

    def test_is_sharp_at_its_best_focus(self, psf: RadialPsf) -> None:
        offsets_um = np.linspace(-8, 8, 33) / psf.band_limit_per_um
        depth = _DEPTHS_UM[-1:]
        axis = psf.intensity(psf.best_focus_um(depth) + offsets_um, depth, _AT_ZERO).ravel()
        assert axis[16] >= 0.7 * axis.max()

    def test_is_as_regular_as_it_claims(self, psf: RadialPsf) -> None:
        offsets_um, (_, depths, radius) = np.linspace(-1, 1, 5), self._sample(psf)
        shallow, deep = (
            psf.intensity(psf.best_focus_um(depth) + offsets_um, depth, radius)
            for depth in (depths[1:2], depths[2:])
        )
        if psf.is_axially_symmetric:
            assert_close(deep[::-1], deep, 0.05, "is_axially_symmetric is true")
        if not psf.varies_with_depth:
            assert_close(deep, shallow, 0.05, "varies_with_depth is false")


class SampledPsfConformance(StackPsfConformance):
    """Give a fixture `psf`, and `voxel_um` if this one does not resolve it."""

    @pytest.fixture
    def voxel_um(self) -> tuple[float, float, float]:
        return (0.2, 0.1, 0.1)

    @pytest.fixture
    def stacks(self, psf: SampledPsf, voxel_um: tuple[float, float, float]) -> Floats:
        return psf.stacks(voxel_um)

    def test_gives_one_odd_stack_for_each_depth(self, psf: SampledPsf, stacks: Floats) -> None:
        assert (np.diff(psf.known_depths_um) > 0).all()
        assert len(stacks) == len(psf.known_depths_um)
        assert [size % 2 for size in stacks.shape[1:]] == [1, 1, 1]
        assert np.isfinite(stacks).all()
        assert stacks.min() >= -1e-3 * stacks.max()

    def test_is_in_focus_at_the_centre(self, stacks: Floats) -> None:
        for stack in stacks:
            assert stack[tuple(size // 2 for size in stack.shape)] >= 0.7 * stack.max()

    @pytest.mark.parametrize("coarser", [1, 1.5])
    def test_the_plane_in_focus_holds_unit_light(
        self, psf: SampledPsf, voxel_um: tuple[float, float, float], coarser: float
    ) -> None:
        step, height, width = voxel_um
        first = through_pickle(psf).stacks((step, coarser * height, coarser * width))[0]
        assert_close(first[len(first) // 2].sum(), 1, 0.01, "the plane sums to 1")


class SnapshotPsfConformance(PsfConformance):
    """Give a fixture `psf`, and `pixel_um` if this one does not suit it."""

    @pytest.fixture
    def pixel_um(self) -> tuple[float, float]:
        return (0.4, 0.4)

    def test_has_depths_in_order(self, psf: SnapshotPsf) -> None:
        steps = np.diff(psf.depths_um)
        assert (steps > 0).all() or (steps < 0).all()

    def test_gives_one_image_for_each_depth(
        self, psf: SnapshotPsf, pixel_um: tuple[float, float]
    ) -> None:
        images = np.array(list(through_pickle(psf).images(pixel_um)))
        assert images.ndim == 3
        assert len(images) == len(psf.depths_um)
        assert images.min() >= 0
        assert images.any(axis=(1, 2)).all(), "every depth has to give light"
        assert_close(images.sum(axis=(1, 2)).max(), 1, 0.01, "the brightest image sums to 1")

    def test_has_a_field(self, psf: SnapshotPsf, pixel_um: tuple[float, float]) -> None:
        field = psf.field_shape(pixel_um)
        assert field is None or (len(field) == 2 and min(field) >= 1)


class LightFieldPsfConformance(PsfConformance):
    """Give a fixture `psf`, and `z_um` for a plane a few lenslets out of focus."""

    @pytest.fixture
    def z_um(self, psf: LightFieldPsf) -> float:
        return 2 * psf.lenslet_um

    @staticmethod
    def _images(psf: LightFieldPsf, z_um: float, *offsets: tuple[float, float]) -> Floats:
        lenslets = 2 * math.ceil(psf.reach(z_um)) + 1
        images = np.array([image.copy() for image in psf.images(z_um, offsets, lenslets)])
        assert images.shape == (len(offsets), *(lenslets * psf.samples,) * 2)
        return images

    def test_states_its_scales(self, psf: LightFieldPsf, z_um: float) -> None:
        assert psf.samples % 2 == 0
        assert min(psf.lenslet_um, psf.pupil_lenslets, psf.band(z_um), psf.reach(0)) > 0
        assert psf.reach(4 * z_um) >= psf.reach(z_um)
        near, far, opposite = (psf.landing(z, np.ones(1)) for z in (z_um, 4 * z_um, -4 * z_um))
        assert abs(far) > abs(near)
        assert far * opposite < 0, "rays cross at the native plane"

    def test_an_emitter_gives_the_light_that_the_lenslets_pass(
        self, psf: LightFieldPsf, z_um: float
    ) -> None:
        uniform, image = psf.sheet(), self._images(psf, z_um, (0.1, 0.3))
        assert uniform.shape == (psf.samples, psf.samples)
        assert 0 < uniform.sum() <= 1.01
        assert image.min() >= -1e-3 * image.max()
        assert_close(
            image.sum(), uniform.sum(), 0.15, "an image holds the share that a uniform plane does"
        )

    def test_has_the_symmetries_of_a_square(self, psf: LightFieldPsf, z_um: float) -> None:
        image, swapped, mirrored = self._images(psf, z_um, (0.1, 0.3), (0.3, 0.1), (-0.1, 0.3))
        assert_close(swapped, image.T, 0.02, "y and x are alike")
        assert_close(mirrored[:0:-1], image[1:], 0.02, "up and down are alike")

    def test_the_image_follows_the_emitter(self, psf: LightFieldPsf, z_um: float) -> None:
        here, beside = self._images(through_pickle(psf), z_um, (0, 0), (0, 1))
        assert_close(beside, here, 0.02, "all lenslets are alike, and the image is centred")
