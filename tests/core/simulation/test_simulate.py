import numpy as np
import pytest
import tifffile

import refocal
from refocal import RefocalError, load_recipe, relative_error
from refocal.cli import main
from runs import OPTICS
from simulations import saved, small_recipe

POINT = {"name": "spheres", "centres_um": [[0.9, 0.13, -0.22]], "diameter_um": 0.01}


def simulate(given=(), **keys):
    return refocal.simulate(load_recipe(small_recipe(keys, given)))


@pytest.mark.parametrize("direction", ["into-sample", "toward-coverslip"])
def test_a_point_between_voxels_gives_the_psf_summed_over_each_pixel(direction):
    found = simulate({"z_direction": direction}, specimen=POINT, noise=False, oversample=4)
    psf = load_recipe({"microscope": OPTICS}).microscope.build()
    y, x = (0.02 * (np.arange(5 * size) - 2) - at for size, at in [(16, 0.93), (20, 0.78)])
    radii = np.linspace(0, 2, 400)
    profiles = psf.intensity(found.acquisition.focus_um, np.array([0.9]), radii)[:, 0]
    light = np.array([np.interp(np.hypot(y[:, None], x), radii, each) for each in profiles])
    share = light.reshape(10, 16, 5, 20, 5).sum(axis=(2, 4)) * 0.02**2
    assert relative_error(found.image, found.truth().sum() * share) < 0.02
    assert found.image.max() == pytest.approx(1000)


def test_the_camera_has_the_mean_and_variance_that_were_asked_for():
    camera = {"gain": 2.5, "offset_counts": 100, "background_counts": 40, "read_noise_counts": 9}
    expected, noisy = (simulate(noise=noise, **camera).image for noise in (False, True))
    assert expected.max() == pytest.approx(1140)
    deviations = (noisy - expected) / np.sqrt(2.5 * (expected - 100) + 9**2)
    assert deviations.mean() == pytest.approx(0, abs=0.06)
    assert deviations.var() == pytest.approx(1, abs=0.08)


def test_the_seed_decides_everything():
    first, again, other = simulate(seed=1), simulate(seed=1), simulate(seed=2)
    assert np.array_equal(first.image, again.image)
    assert relative_error(other.truth(), first.truth()) > 1


def test_dye_outside_the_field_lights_it():
    outside = POINT | {"centres_um": [[0.9, 0, 1.6]]}
    found = simulate(specimen=outside, noise=False)
    assert not found.truth().any()
    assert found.image[..., -1].sum() > 3 * found.image[..., 0].sum() > 0


def test_a_users_volume_keeps_its_values_and_its_place(tmp_path):
    dye = np.zeros((4, 8, 8), np.float32)
    dye[1, 2, 6] = 500
    refocal.write_volume(tmp_path / "dye.ome.tif", dye, (0.01, 0.05, 0.05))
    volume = {"name": "volume", "path": str(tmp_path / "dye.ome.tif"), "origin_um": [1, 0.4, 0.4]}
    found = simulate(specimen=volume, peak_counts=None)
    z, y, x = np.unravel_index(found.truth().argmax(), found.grid.crop_shape)
    assert found.truth().sum() == pytest.approx(500)
    assert (y, x) == (5, 7)
    assert found.grid.depths_um[found.grid.crop[0]][z] == pytest.approx(1.01, abs=0.11)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"specimen": "bead"}, "Did you mean 'beads'"),
        ({"specimen": POINT | {"centres_um": [[90, 0, 0]]}}, "none of it is in view"),
        ({"shape": [4000, 16000, 16000]}, "input.simulate.shape: .* GB"),
        ({"specimen": {"name": "volume", "path": "absent.tif"}}, "absent.tif"),
    ],
)
def test_mistakes_are_named(keys, message):
    with pytest.raises(RefocalError, match=message):
        simulate(**keys)


@pytest.mark.parametrize("given", [{"z_direction": "toward-coverslip"}, {"crop": {"x": [4, 20]}}])
def test_the_written_files_compare_as_the_simulation_does(tmp_path, given):
    recipe = saved(tmp_path, small_recipe({}, given, compare=[{"label": "em"}], output="out"))
    assert main(["simulate", recipe]) == 0
    direct, from_files = (
        refocal.compare(each).comparison for each in (recipe, tmp_path / "out.simulated.yaml")
    )
    assert np.array_equal(direct.image, from_files.image)
    assert relative_error(from_files.truth, direct.truth) < 0.02
    assert tifffile.imread(tmp_path / "out.image.ome.tif").shape == (10, 16, 20)
    assert refocal.read_volume(tmp_path / "out.image.ome.tif")[1] == pytest.approx((0.25, 0.1, 0.1))


def test_simulate_does_not_write_over_its_specimen(tmp_path, capsys):
    path = tmp_path / "a.truth.ome.tif"
    refocal.write_volume(path, np.ones((2, 4, 4)), (0.2, 0.1, 0.1))
    specimen = {"name": "volume", "path": path.name}
    recipe = saved(tmp_path, small_recipe({"specimen": specimen}, output="a.ome.tif"))
    assert main(["simulate", recipe]) == 2
    assert "which is an input" in capsys.readouterr().err
    assert tifffile.imread(path).shape == (2, 4, 4)


@pytest.mark.parametrize("output", [".", "{name}.ome.tif"])
def test_simulate_stays_in_the_recipes_folder(tmp_path, output):
    (home := tmp_path / "project").mkdir()
    assert main(["simulate", saved(home, small_recipe(output=output))]) == 0
    assert list(tmp_path.iterdir()) == [home]
    assert (home / "simulation.image.ome.tif").exists()


def test_a_recipe_for_a_file_of_many_channels_gives_a_simulation_that_runs(tmp_path, capsys):
    channels = [{"microscope": {"emission_nm": each}} for each in (500, 600)]
    recipe = small_recipe(given={"axes": "PZCYX", "positions": [2]}, channels=channels)
    assert main(["simulate", saved(tmp_path, recipe)]) == 0
    assert "only the first is simulated" in capsys.readouterr().err
    assert main(["run", tmp_path / "simulation.simulated.yaml"]) == 0


def test_other_optics_may_form_the_image():
    oil = OPTICS | {"sample_index": 1.515}
    found, matched = simulate(microscope={"sample_index": 1.515}), simulate()
    in_oil = refocal.simulate(load_recipe(small_recipe(microscope=oil)))
    assert np.array_equal(found.image, in_oil.image)
    assert found.grid == matched.grid != in_oil.grid
    assert np.array_equal(found.truth(), in_oil.truth(matched.grid))


def test_the_settings_give_the_same_image_under_any_microscope():
    found = simulate()
    recipe = small_recipe(given={"simulate": found.settings}, microscope=OPTICS | {"na": 0.9})
    assert np.array_equal(refocal.simulate(load_recipe(recipe)).image, found.image)
