"""Each fault is a sound component with one thing wrong. The suites have to tell the two apart."""

from inspect import signature

import numpy as np
import pylops
import pytest

import refocal
from refocal import testing
from refocal_solvers import RichardsonLucy

ACQUISITION = refocal.Acquisition((3, 6, 5), (0.25, 0.1, 0.1), 0.0, "into-sample")
GRID = refocal.Grid.like(ACQUISITION)


def check(suite, test, **fixtures):
    method = getattr(suite(), f"test_{test}")
    method(**{name: fixtures[name] for name in signature(method).parameters})


class Smear(refocal.Imaging):
    def __init__(self, fault=None):
        super().__init__(GRID, ACQUISITION.shape, refocal.cpu())
        self.fault = fault

    def forward(self, specimen, out):
        image = specimen + 0.5 * np.roll(specimen, 1, axis=0 if self.fault == "mixes" else 3)
        if self.fault == "scribbles":
            specimen *= 2
        if self.fault == "accumulates":
            image += 0 * out
        out[...] = np.maximum(image, 0) if self.fault == "clips" else image
        return out

    def adjoint(self, image, out):
        out[...] = image + 0.5 * np.roll(image, 1 if self.fault == "unflipped" else -1, axis=3)
        if self.fault == "misscaled":
            out *= 1.001
        if self.fault == "loses an edge":
            out[:, 0, 0, 0] = 0
        return out


@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("unflipped", "passes_the_dot_test"),
        ("misscaled", "passes_the_dot_test"),
        ("loses an edge", "passes_the_dot_test"),
        ("scribbles", "fills_its_output_and_keeps_its_input"),
        ("accumulates", "fills_its_output_and_keeps_its_input"),
        ("mixes", "is_linear_frame_by_frame"),
        ("clips", "is_linear_frame_by_frame"),
    ],
)
def test_a_faulty_map_fails(fault, test):
    check(testing.OperatorConformance, test, imaging=Smear())
    with pytest.raises(AssertionError):
        check(testing.OperatorConformance, test, imaging=Smear(fault))


def test_double_precision_fails():
    class Identity(refocal.Operator):
        dtype: str

        def build(self, psf, acquisition, grid, device):
            return pylops.Identity(90, dtype=self.dtype)

    suite = testing.OperatorConformance, "pylops_and_scipy_can_invert_it"
    check(*suite, component=Identity(dtype="float32"), job=(None, ACQUISITION, GRID))
    with pytest.raises(AssertionError):
        check(*suite, component=Identity(dtype="float64"), job=(None, ACQUISITION, GRID))


class Em(refocal.Solver):
    fault: str = ""

    def steps(self, problem):
        fault, imaging = self.fault, problem.imaging
        estimate = problem.start()
        weights = 1 if fault == "unweighted" else problem.weights
        background = 0 if fault == "no background" else problem.background
        floor = {"absolute floor": 1e-6, "no floor": 0}.get(fault, problem.floor)
        if fault == "scribbles":
            problem.data[0] += 1
        while True:
            ratio = (
                weights * problem.data / np.maximum(imaging.project(estimate) + background, floor)
            )
            if fault != "idle":
                estimate = estimate * imaging.back_project(ratio) / problem.sensitivity
            if fault == "mixes":
                estimate = estimate + 0.02 * estimate[::-1]
            yield refocal.Step(estimate.astype(float) if fault == "double" else estimate)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("idle", "finds_the_specimen"),
        ("no background", "explains_the_data"),
        ("unweighted", "ignores_pixels_of_weight_zero"),
        ("absolute floor", "scales_with_its_input"),
        ("no floor", "a_dark_frame_stays_dark"),
        ("mixes", "solves_each_frame_on_its_own"),
        ("scribbles", "steps_on_the_device_and_keeps_the_problem"),
        ("double", "steps_on_the_device_and_keeps_the_problem"),
    ],
)
def test_a_faulty_solver_fails(fault, test):
    def run(fault):
        solver = type("Named", (Em,), {"name": "em"})(iterations=15, fault=fault)
        fixtures = {"solver": solver, "component": solver, "scale": 2.0**-40}
        check(testing.SolverConformance, test, device=refocal.cpu(), **fixtures)

    run("")
    with pytest.raises((AssertionError, refocal.RefocalError)):
        run(fault)


class Beam(refocal.RadialPsf):
    fault: str = ""

    @property
    def band_limit_per_um(self):
        return 2 if self.fault == "narrow band" else 6

    @property
    def varies_with_depth(self):
        return self.fault != "denies depth"

    def intensity(self, focus_um, depth_um, radius_um):
        depth_um = depth_um[None, :, None]
        defocus = focus_um[:, None, None] - depth_um * (0.7 if self.fault == "shifted" else 1)
        variance = 0.01 * (1 + depth_um / 4 + (defocus / 0.4) ** 2)
        light = np.exp(-(radius_um**2) / (2 * variance)) / (2 * np.pi * variance)
        if self.fault == "swapped":
            return light.swapaxes(0, 1)
        return light / light.max() if self.fault == "normalised" else light


@pytest.mark.parametrize(
    ("fault", "test"),
    [
        ("swapped", "gives_light_by_focus_depth_and_radius"),
        ("normalised", "the_plane_in_focus_holds_unit_light"),
        ("normalised", "a_value_does_not_depend_on_what_else_is_asked"),
        ("narrow band", "passes_nothing_beyond_its_band_limit"),
        ("shifted", "is_sharp_at_its_best_focus"),
        ("denies depth", "is_as_regular_as_it_claims"),
    ],
)
def test_a_faulty_psf_fails(fault, test):
    check(testing.RadialPsfConformance, test, psf=Beam())
    with pytest.raises(AssertionError):
        check(testing.RadialPsfConformance, test, psf=Beam(fault=fault))


@pytest.mark.parametrize(
    ("spoil", "test"),
    [
        (lambda stacks: stacks[..., 1:], "gives_one_odd_stack_for_each_depth"),
        (lambda stacks: np.roll(stacks, 1, axis=3), "is_in_focus_at_the_centre"),
    ],
)
def test_faulty_stacks_fail(spoil, test):
    psf = type("Known", (), {"known_depths_um": (0,)})
    stacks = np.pad(np.ones((1, 1, 1, 1)), [(0, 0), (1, 1), (1, 1), (1, 1)])
    check(testing.SampledPsfConformance, test, psf=psf, stacks=stacks)
    with pytest.raises(AssertionError):
        check(testing.SampledPsfConformance, test, psf=psf, stacks=spoil(stacks))


@pytest.mark.parametrize("test", ["is_installed_under_its_name", "is_documented"])
def test_an_unregistered_and_undocumented_component_fails(test):
    class Impostor(RichardsonLucy):
        pass

    check(testing.SolverConformance, test, component=RichardsonLucy())
    with pytest.raises(AssertionError):
        check(testing.SolverConformance, test, component=Impostor())
