"""Two colours, imaged emitter by emitter through a known map, and two real fields of beads."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import yaml
from scipy import ndimage

import refocal
from emitters import PSF, imaged
from refocal.cli.app import main
from refocal.optics.warp import WarpedImaging
from refocal.testing.operator import dot_test
from refocal_operators import Strata
from runs import OPTICS, assert_same, recipe, record, result, save

SHAPE, VOXEL = (18, 80, 96), (0.2, 0.1, 0.1)
TRUE = {
    "shift_um": [0.33, -0.24, 0.37],
    "gradient_y": [0.01, 0.012, -0.008],
    "gradient_x": [-0.015, 0.008, 0.012],
}
MATCHED = PSF.but(sample_index=1.515)
MICROSCOPE = OPTICS | {"sample_index": 1.515}
KEYS = {
    "microscope": MICROSCOPE,
    "voxel_um": VOXEL,
    "background": 10,
    "solver": {"name": "dv-em", "iterations": 25},
}


def shift_um(values, at_um):
    apart = at_um[:, 1:] - (np.array(SHAPE[1:]) - 1) / 2 * VOXEL[1:]
    return values["shift_um"] + apart @ [values["gradient_y"], values["gradient_x"]]


def two_colours(seed, values=TRUE):
    """The image, and where the beads lie in the first channel."""
    random = np.random.default_rng(seed)
    at = np.array([(1.5, y, x) for y in (1.5, 4, 6.5) for x in (1.2, 3.5, 5.8, 8.1)])
    at += random.uniform(-0.3, 0.3, at.shape)
    channels = [
        imaged(np.column_stack([own, [4e4] * len(at)]), SHAPE, VOXEL, 0, MATCHED)
        for own in (at, at + shift_um(values, at))
    ]
    return random.poisson(np.array(channels) + 10).astype(np.uint16), at


def centroids(volume, near):
    boxes = ([slice(max(at - 3, 0), at + 4) for at in each] for each in np.rint(near).astype(int))
    return np.array([ndimage.center_of_mass(volume[*box]) for box in boxes])


def stack_recipe(folder, **given):
    given = {"voxel_um": list(VOXEL), **given}
    return recipe(folder, input=given, microscope=MICROSCOPE, solver=KEYS["solver"])


@pytest.fixture(scope="module")
def cell():
    return two_colours(seed=1)


@pytest.fixture(scope="module")
def restored(cell):
    return refocal.restore(cell[0], alignment=[None, TRUE], **KEYS).volume


@pytest.fixture
def align(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def align(image, *words):
        save(tmp_path / "beads.tif", image)
        return main(["align", "beads.tif", "--set", f"input.voxel_um={list(VOXEL)}", *words])

    return align


def measured():
    return yaml.safe_load(Path("beads-alignment.yaml").read_text("utf-8"))["alignment"]


@pytest.mark.parametrize("values", [TRUE, TRUE | {"shift_um": [-0.3, 0.6, -1.9]}])
def test_beads_give_the_map(align, values):
    image, at = two_colours(0, values)
    assert align(image) == 0
    reference, found = measured()
    assert reference is None
    assert np.abs((shift_um(found, at) - shift_um(values, at)) / VOXEL).max() < 0.1


def test_a_plane_gives_the_lateral_map_and_the_reference_turns_it_round(align, cell):
    assert align(cell[0][:, 8:9], "--reference", "1") == 0
    found, reference = measured()
    assert reference is None
    assert found["shift_um"] == pytest.approx([0, 0.24, -0.37], abs=0.015)


def test_the_restored_colours_line_up_and_keep_their_light(cell, restored):
    image, at = cell
    first, second = (centroids(volume, at / VOXEL) for volume in restored)
    assert np.abs(first - second).max() < 0.1
    plain = refocal.restore(image, **KEYS).volume
    assert_same(plain[0], restored[0])
    assert restored[1].sum() == pytest.approx(plain[1].sum(), rel=0.02)
    assert np.corrcoef(*plain.reshape(2, -1))[0, 1] < 0.1
    assert np.corrcoef(*restored.reshape(2, -1))[0, 1] > 0.95


def test_what_a_channel_did_not_record_is_zero(restored):
    assert not restored[1, -1].any()
    assert not restored[1, :, :2].any()
    assert not restored[1, :, :, -3:].any()
    assert restored[1, :-3, 4:, :-6].all()


def test_a_crop_is_moved_as_that_part_of_the_frame_is(cell):
    image, at = cell
    crop = {"y": [50, 80], "x": [48, 96]}
    volumes = refocal.restore(image, alignment=[None, TRUE], crop=crop, **KEYS).volume
    first, second = (centroids(each, at[10:] / VOXEL - (0, 50, 48)) for each in volumes)
    assert np.abs(first - second).max() < 0.1


def test_tiles_are_moved_alike(tmp_path):
    image = np.random.default_rng(0).poisson(10, (2, 1, 60, 400)).astype(np.uint16)
    at = [(0, 30, x) for x in (40, 150, 200, 250, 360)]
    for channel, gradient in enumerate((0, 0.02)):
        emitters = [(0, 3, 0.1 * (x + gradient * (x - 199.5)), 4e4) for *_, x in at]
        image[channel] += imaged(emitters, image.shape[1:], VOXEL, 0, MATCHED).astype(np.uint16)
    save(tmp_path / "cell.tif", image)
    path = stack_recipe(tmp_path, alignment=[None, {"gradient_x": [0, 0, 0.02]}])
    refocal.run(path, ["solver.iterations=1"])  # Only for a record to give tiles to.
    repeat = record(tmp_path)
    repeat["solver"]["iterations"] = KEYS["solver"]["iterations"]
    repeat["record"]["tiles"] = [1, 3]
    (tmp_path / "out/tiled.yaml").write_text(yaml.safe_dump(repeat))
    refocal.run(tmp_path / "out/tiled.yaml", overwrite=True)
    assert record(tmp_path)["record"]["tiles"] == [1, 3]
    first, second = (centroids(each[None], at) for each in result(tmp_path))
    assert np.abs(first - second).max() < 0.1


def test_the_record_holds_the_map_and_replays_without_its_file(tmp_path, align, cell):
    assert align(cell[0]) == 0
    save(tmp_path / "cell.tif", cell[0][:, :8, :30, :30])
    refocal.run(stack_recipe(tmp_path, alignment="beads-alignment.yaml"))
    assert record(tmp_path)["input"]["alignment"] == measured()
    assert "affine map" in record(tmp_path)["record"]["methods"]
    (tmp_path / "beads-alignment.yaml").unlink()
    refocal.run(tmp_path / "out/cell.run.yaml", [f"output={tmp_path}/out/again.ome.tif"])
    assert_same(result(tmp_path, "again"), result(tmp_path))


@pytest.mark.parametrize("free_planes", [True, False])
def test_the_adjoint_is_exact(device, free_planes):
    acquisition = refocal.Acquisition((4, 12, 140), VOXEL, 1.0, "into-sample")
    operator = Strata(free_planes=free_planes)
    inner = operator.imaging(PSF, acquisition, operator.grid(PSF, acquisition), device)
    shift = np.array([[1.3, 0.01, -0.01], [-30.2, 0.02, 0.01], [2.6, -0.01, 0.02]])
    dot_test(WarpedImaging(inner, shift))


def test_the_command_replaces_only_its_own_file(tmp_path, align, cell, capsys):
    assert align(cell[0]) == align(cell[0]) == 0
    assert align(cell[0], "--output", "beads.tif", "--overwrite") == 2
    (tmp_path / "beads-alignment.yaml").write_text("mine")
    assert align(cell[0]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert align(cell[0], "--overwrite") == 0


def test_what_shows_no_shared_beads_is_refused(tmp_path, align, cell, capsys):
    image, random = cell[0], np.random.default_rng(0)
    unrelated = ndimage.gaussian_filter(1e6 * (random.random(image.shape) < 1e-4), (0, 2, 1, 1))
    for given, words in [
        (image[:1], "nothing to align"),
        (random.poisson(10, image.shape), "no bead stands out"),
        (random.poisson(unrelated + 10), "spots match"),
    ]:
        assert align(given.astype(np.uint16)) == 2
        assert words in capsys.readouterr().err
    assert not list(tmp_path.glob("*.yaml"))


@pytest.mark.parametrize(
    ("alignment", "words"),
    [
        ([None], "is for 1 channel"),
        ([None, {"shift_um": [0, 240, 0]}], "nanometres"),
        ([None, {"gradient_x": [0, 0, 1.002]}], "0.1"),
        ("missing.yaml", "cannot be read"),
        (Path(__file__).parents[1] / "recipe/format-1/stack.tif", "no alignment"),
    ],
)
def test_a_mistaken_map_is_refused(cell, alignment, words):
    with pytest.raises(refocal.RefocalError, match=words):
        refocal.restore(cell[0], alignment=alignment, **KEYS)


def test_one_real_field_aligns_the_other(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (data / f"stacks/beads-two-colour-{n}.tif" for n in ("first", "second"))
    assert main(["align", str(first), "--set", "input.voxel_um=[null,0.11,0.11]"]) == 0
    image = tifffile.imread(second)[:, None]
    volumes = refocal.restore(
        image,
        microscope=MICROSCOPE | {"emission_nm": 610},
        channels=[{}, {"microscope": {"emission_nm": 510}}],
        voxel_um=(None, 0.11, 0.11),
        operator={"free_planes": False},
        solver={"name": "dv-em", "iterations": 10},
        alignment=f"{first.stem}-alignment.yaml",
    ).volume
    inner = ndimage.gaussian_filter(image[0, :, 5:-5, 5:-5].astype(float), 1)
    peaks = np.argwhere((inner == ndimage.maximum_filter(inner, 9)) & (inner > 5000))
    near = peaks + np.array([0, 5, 5])
    apart = centroids(volumes[1], near) - centroids(volumes[0], near)
    print(len(near), np.median(np.hypot(*apart.T[1:])), np.median(apart, axis=0))
    assert len(near) > 50
    assert np.median(np.hypot(*apart.T[1:])) < 0.1
