"""The fitted optics, on stacks from a simulator that shares no code with the model."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image

import refocal
import runs
from refocal.cli import main
from refocal.estimation.geometry.patches import Patches
from refocal.estimation.stage import estimate_model
from refocal.pipeline.plan import Resources
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import Source
from wave_optics import Lens, cell, clouds, nucleus, recorded

SHAPE, VOXEL = (20, 48, 48), (0.35, 0.13, 0.13)
WATER = {"name": "widefield", "na": 1.1, "immersion_index": 1.33, "sample_index": 1.33}
AUTO = WATER | {"emission_nm": 530, "aberrations": "auto"}
PLACED = {"voxel_um": list(VOXEL), "first_focus_um": 0.0, "z_direction": "into-sample"}
WAVEFRONT = {3: -0.04, 5: 0.06, 7: 0.05, 12: -0.05}


@cache
def light(specimen=cell, zernike=(), **keys):
    lens = Lens(**{"na": 1.1, "immersion": 1.33, "zernike": dict(zernike)} | keys)
    return lens.stack(specimen((1.5, 5), 6.2), SHAPE, VOXEL, 0.0)


def aberrated(seed=0):
    return recorded(light(zernike=tuple(WAVEFRONT.items())), 2000, seed=seed)


def estimated(image, microscope=AUTO, given=PLACED, **keys):
    recipe = refocal.load_recipe({"input": given, "microscope": microscope, **keys})
    source = Source(Path("image"), image=image.reshape(1, -1, *image.shape[-3:]))
    return estimate_model(resolve(recipe, source), Resources())


def distance(found, true):
    return np.linalg.norm([found.get(j, 0) - true.get(j, 0) for j in {*found, *true}])


def test_a_run_finds_the_wavefront_tells_of_it_and_replays_without_fitting(tmp_path, monkeypatch):
    runs.save(tmp_path / "cell.tif", aberrated())
    (output,) = refocal.run(runs.recipe(tmp_path, input=PLACED, microscope=AUTO))
    record, first = runs.record(tmp_path), runs.result(tmp_path)
    assert distance(record["microscope"]["aberrations"]["zernike"], WAVEFRONT) < 0.025
    figures, rms = record["record"]["wavefront"], distance({}, WAVEFRONT)
    assert figures["strehl_ratio"] == pytest.approx(np.exp(-((2 * np.pi * rms) ** 2)), abs=0.08)
    assert 0 < figures["standard_errors"]["astigmatism"] < 0.015
    assert "coverslip that is thinner" in " ".join(figures["suggests"])
    assert "Strehl ratio 0." in record["record"]["methods"]
    with Image.open(output.picture_path) as picture:
        height = picture.height

    monkeypatch.delattr(Patches, "trial")
    refocal.run(output.record_path)
    runs.assert_same(runs.result(tmp_path), first)
    refocal.run(runs.recipe(tmp_path, input=PLACED, microscope=AUTO | {"aberrations": "none"}))
    with Image.open(output.picture_path) as picture:
        assert picture.height < height


@pytest.mark.parametrize(
    ("specimen", "peak"), [(cell, 5000), (cell, 60), (clouds, 2000), (nucleus, 5000)]
)
def test_perfect_optics_are_left_as_they_are(specimen, peak):
    (channel,) = estimated(recorded(light(specimen), peak)).channels
    assert channel.wavefront_fit and channel.psf.aberrations == "none"


@pytest.mark.parametrize("value", [0, 100])
def test_an_even_stack_shows_nothing(value):
    (channel,) = estimated(np.full((10, 24, 24), value, np.uint16)).channels
    assert channel.psf.aberrations == "none"


def test_under_matched_indices_spherical_aberration_is_not_taken_for_depth():
    setup = estimated(recorded(light(zernike=((12, 0.1),)), 2000), given={"voxel_um": VOXEL})
    assert setup.acquisition.first_focus_um == 0
    assert setup.channels[0].psf.aberrations.zernike[12] == pytest.approx(0.1, abs=0.02)


def test_spherical_aberration_does_not_turn_the_stack():
    """Alone, the placement takes it for the aberration of depth, seen from the other side."""
    voxel, oil = (0.3, 0.11, 0.11), AUTO | {"na": 1.4, "immersion_index": 1.515}
    lens = Lens(mountant=1.47, zernike={12: 0.1})
    image = recorded(lens.stack(cell((0.2, 4), 5.3), (20, 48, 48), voxel, -1), 2000)
    alone, fitted = (
        estimated(image, oil | {"sample_index": 1.47, "aberrations": word}, {"voxel_um": voxel})
        for word in ("none", "auto")
    )
    assert (alone.acquisition.z_sign, fitted.acquisition.z_sign) == (-1, 1)
    assert fitted.channels[0].psf.aberrations.zernike[12] == pytest.approx(0.1, abs=0.025)


def test_a_small_pupil_is_found():
    (channel,) = estimated(recorded(light(na=0.97), 2000)).channels
    assert channel.psf.aberrations.pupil_scale == pytest.approx(0.88, abs=0.04)


def test_a_coarse_step_passes_for_no_small_pupil_and_no_other_mountant():
    voxel, oil = (0.7, 0.11, 0.11), AUTO | {"na": 1.4, "immersion_index": 1.515}
    image = Lens().stack(cell((0.2, 6), 5.3), (12, 48, 48), voxel, 0.0)
    (channel,) = estimated(recorded(image, 5000), oil, PLACED | {"voxel_um": voxel}).channels
    assert channel.wavefront_fit and channel.psf.aberrations == "none"


def test_an_index_that_does_not_show_leaves_the_wavefront_to_be_found():
    given = {"voxel_um": VOXEL, "z_direction": "into-sample"}
    setup = estimated(aberrated(), AUTO | {"sample_index": "auto"}, given)
    (channel,) = setup.channels
    assert "sample_index is taken as" in " ".join(setup.notes)
    assert distance(channel.psf.given_aberrations.zernike, WAVEFRONT) < 0.025


def test_only_an_index_on_auto_moves_the_z_step():
    image = recorded(light(mountant=1.47), 2000)
    stated = estimated(image)
    assert stated.channels[0].psf.aberrations.effective_sample_index > 1.42
    assert stated.voxel_um[0] == pytest.approx(VOXEL[0])
    fitted = estimated(image, AUTO | {"sample_index": "auto", "aberrations": "none"})
    (channel,) = fitted.channels
    assert channel.psf.sample_index == pytest.approx(1.47, abs=0.025)
    assert channel.psf.aberrations == "none"
    assert fitted.voxel_um[0] > 1.1 * VOXEL[0]


def test_an_index_that_turns_out_matched_shows_no_direction():
    voxel, oil = (0.3, 0.11, 0.11), AUTO | {"na": 1.4, "immersion_index": 1.515}
    image = recorded(Lens(mountant=1.515).stack(cell((0.2, 4), 5.3), SHAPE, voxel, -1), 2000)
    setup = estimated(image[::-1], oil | {"sample_index": "auto"}, {"voxel_um": voxel})
    assert setup.channels[0].psf.sample_index == pytest.approx(1.515, abs=0.01)
    assert setup.acquisition.z_direction == "into-sample"
    assert "does not show its z direction" in " ".join(setup.notes)


def test_a_thin_stack_is_not_fitted_and_says_what_index_it_takes():
    setup = estimated(aberrated()[8:12], AUTO | {"sample_index": "auto"})
    (channel,) = setup.channels
    assert (channel.wavefront_fit, channel.psf.aberrations) == (None, "none")
    assert "sample_index is taken as" in " ".join(setup.notes)


def test_channels_and_files_share_a_lens_as_a_path_difference(tmp_path):
    """The second channel and the second file are too dim to show it themselves."""
    for name, peak in ("a", 2000), ("b", 8):
        bright = recorded(light(zernike=tuple(WAVEFRONT.items())), peak)
        runs.save(tmp_path / f"{name}.tif", np.stack([bright, recorded(light(), 3)]))
    keys = {"channels": [{}, {"microscope": {"emission_nm": 636}}], "output": "out/{name}.ome.tif"}
    refocal.run(runs.recipe(tmp_path, "*.tif", PLACED, microscope=AUTO, **keys))
    (green, red), other = (
        [each["microscope"]["aberrations"]["zernike"] for each in record["channels"]]
        for record in (runs.record(tmp_path, name) for name in "ab")
    )
    assert [green, red] == other
    for name in "ab":
        errors = runs.record(tmp_path, name)["record"]["wavefront"][0]["standard_errors"]
        assert 0 < errors["astigmatism"] < 0.015
    assert distance(green, WAVEFRONT) < 0.025
    assert red == pytest.approx({j: rms / 1.2 for j, rms in green.items()}, abs=2e-4)


def test_beads_give_a_file_that_recipes_name_and_auto_starts_from(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    beads = np.array([(3.3, 1.8, 2.1, 1), (3.3, 4.4, 4.0, 0.7)])
    image = Lens(1.1, 1.33, zernike=WAVEFRONT).stack(beads, SHAPE, VOXEL, 0.0)
    refocal.write_volume("beads.tif", recorded(image, 3000), VOXEL)
    optics = [f"--set=microscope.{key}={value}" for key, value in WATER.items()]
    command = ["psf", "beads.tif", "--fit", *optics, "--set=microscope.emission_nm=530"]
    assert main(command) == 0
    assert "Strehl ratio" in capsys.readouterr().out
    written = yaml.safe_load((file := Path("beads-psf-aberrations.yaml")).read_text("utf-8"))
    assert distance(written["aberrations"]["zernike"], WAVEFRONT) < 0.015

    dim = recorded(light(zernike=tuple(WAVEFRONT.items())), 5)
    (started,) = estimated(dim, AUTO | {"start_aberrations": file.name}).channels
    assert started.psf.aberrations.zernike == written["aberrations"]["zernike"]
    runs.save(tmp_path / "cell.tif", dim)
    named = AUTO | {"aberrations": file.name, "emission_nm": 636}
    assert main(["check", str(runs.recipe(tmp_path, microscope=named))]) == 0
    size = np.hypot(*(written["aberrations"]["zernike"][j] for j in (3, 5))) / 1.2
    told = capsys.readouterr().out.split("see the real optics")[1]
    assert float(told.split("astigmatism")[1].split()[0]) == pytest.approx(size, abs=1e-3)

    file.write_text("mine", "utf-8")
    assert main(["check", "recipe.yaml"]) == 2
    assert "is no file of aberrations" in capsys.readouterr().err


def test_the_top_and_the_bottom_of_real_beads_agree_on_their_astigmatism(data):
    stack = tifffile.imread(data / "stacks/beads-astigmatic.tif")
    air = AUTO | {"na": 0.85, "immersion_index": 1.0, "sample_index": 1.0, "emission_nm": 520}
    one, other = (
        estimated(half, air, {"voxel_um": [0.2, 0.127, 0.127]}).channels[0].psf.aberrations.zernike
        for half in np.array_split(stack, 2, axis=1)
    )
    assert np.hypot(one[3], one[5]) > 0.05
    assert np.hypot(one[3] - other[3], one[5] - other[5]) < 0.01
