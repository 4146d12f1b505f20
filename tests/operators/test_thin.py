"""Single planes, of emitters that are summed with no operator and of a real nucleus."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import binary_fill_holes, gaussian_filter

import refocal
import runs
from emitters import PSF, imaged
from refocal.cli import main
from refocal_operators import Strata
from refocal_psf import Confocal, Measured, SpinningDisk, TwoPhoton

VOXEL = (0.25, 0.1, 0.1)
MATCHED = PSF.but(sample_index=1.515)
LASER = {**MATCHED.model_dump(exclude_unset=True), "excitation_nm": 488}
COUNTS = 20_000


def measured(psf):
    bead = imaged([(5, 3.2, 3.2, 1e6)], (41, 65, 65), VOXEL, 0, psf)
    return Measured(path=bead, voxel_um=VOXEL, background=0)


def restored(microscope=MATCHED, **keys):
    """A bead in focus above 30 deeper ones, and the share of their haze that is left."""
    random = np.random.default_rng(0)
    deeper = [(*at, COUNTS) for at in random.uniform((1.5, 1, 1), (4, 4, 4), (30, 3))]
    bead, haze = (
        imaged(emitters, (1, 48, 48), VOXEL, 0, MATCHED)[0]
        for emitters in ([(0, 1.2, 1.2, COUNTS)], deeper)
    )
    keys |= {"voxel_um": (None, 0.1, 0.1), "solver": {"name": "rl", "iterations": 50}}
    plane = random.poisson(bead + haze + 10)
    volume = refocal.restore(plane, microscope=microscope, background=10, **keys).volume
    return volume, volume[20:, 20:].sum() / haze[20:, 20:].sum()


@pytest.mark.parametrize("model", [lambda psf: psf, measured], ids=["computed", "measured"])
def test_a_plane_loses_its_haze_and_keeps_the_light_that_is_in_focus(model):
    volume, haze_left = restored(model(MATCHED))
    assert volume[9:16, 9:16].sum() == pytest.approx(COUNTS, rel=0.1)
    assert volume[12, 12] > 0.8 * COUNTS
    assert haze_left < 0.25


def test_a_flat_specimen_keeps_all_its_light():
    _, haze_left = restored(operator={"free_planes": False})
    assert haze_left == pytest.approx(1, abs=0.05)


def test_only_a_microscope_with_haze_pays_for_free_planes():
    def planes(psf):
        return Strata().grid(psf, refocal.Acquisition((1, 32, 32), VOXEL)).shape[0]

    confocal = Confocal(**LASER, pinhole_au=1)
    for psf in confocal, measured(confocal), TwoPhoton(**LASER | {"excitation_nm": 920}):
        assert planes(psf) == 1
    for psf in confocal.but(pinhole_au=5), SpinningDisk(**LASER, pinhole_au=1):
        assert planes(psf) > 1


def test_a_movie_of_one_plane_needs_only_optics_and_the_pixel_size(tmp_path):
    runs.save(tmp_path / "cell.tif", runs.spots((2, 24, 28)), "TYX")
    unknown = dict.fromkeys(["first_focus_um", "z_direction", "background"], "auto")
    path = runs.recipe(tmp_path, input={"voxel_um": [None, 0.1, 0.1], **unknown})
    assert main(["run", str(path)]) == 0
    record = runs.record(tmp_path)
    assert runs.result(tmp_path).shape == (2, 24, 28)
    assert record["input"]["first_focus_um"] == 0
    assert any("input.first_focus_um" in note for note in record["record"]["notes"])


def test_frames_without_a_focus_step_are_refused_with_the_way_to_give_a_movie():
    movie, keys = runs.spots((2, 24, 28)), runs.KEYS | {"voxel_um": (None, 0.1, 0.1)}
    with pytest.raises(refocal.RefocalError, match=r"focus step.*movie\[:, None, None\]"):
        refocal.restore(movie, **keys)
    assert refocal.restore(movie[:, None, None], **keys).volume.shape == (2, 1, 1, 24, 28)


def test_a_psf_of_one_plane_needs_no_focus_step():
    bead = gaussian_filter(np.pad([[1e4]], 8), 1.3)
    psf = Measured(path=bead, voxel_um=(None, 0.1, 0.1), background=0)
    keys = {"voxel_um": (None, 0.1, 0.1), "solver": {"name": "rl", "iterations": 30}}
    volume = refocal.restore(np.pad(bead, 8) + 10, microscope=psf, background=10, **keys).volume
    assert volume.sum() == pytest.approx(1e4, rel=0.02)
    assert volume.max() > 3 * bead.max()


def test_planes_of_a_real_nucleus_look_like_those_of_its_whole_stack(data):
    stack = tifffile.imread(data / "stacks" / "nucleus-widefield.tif")
    optics = PSF.but(na=1.45, immersion_index=1.512, sample_index=1.45, emission_nm=461)

    def middle(planes, **keys):
        keys |= {"voxel_um": (0.3, 0.13, 0.13), "solver": {"name": "map"} | keys.get("solver", {})}
        return refocal.restore(planes, microscope=optics, **keys).volume[len(planes) // 2]

    known = {"first_focus_um": -4, "z_direction": "into-sample"}
    whole = middle(stack, **known, solver={"weight": 0.02, "iterations": 50})
    smooth = gaussian_filter(stack[20].astype(float), 2)
    inside = binary_fill_holes(smooth > (smooth.min() + smooth.max()) / 2)
    for planes, least in (stack[18:23], 0.9), (stack[20:21], 0.8):
        assert np.corrcoef(middle(planes)[inside], whole[inside])[0, 1] > least
