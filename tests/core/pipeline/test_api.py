import re
from pathlib import Path

import numpy as np
import pylops
import pytest
from PIL import Image
from scipy.sparse.linalg import lsqr

import refocal
from refocal.io.picture import Panel, Projections, draw_panels
from runs import GEOMETRY, KEYS, OPTICS, assert_same, spots

DOCS = Path(__file__).parents[3] / "docs"


def test_restore_leaves_its_input_alone_and_takes_numpy_values():
    image = spots().astype(np.float32)
    image[2, 3, 4] = np.nan
    kept = image.copy()
    keys = {"voxel_um": np.array([0.3, 0.1, 0.1]), "background": np.uint16(10)}
    restored = refocal.restore(image, **KEYS | keys)
    np.testing.assert_array_equal(image, kept)
    assert_same(restored, refocal.restore(kept, **KEYS))


@pytest.mark.parametrize("shape", [(24, 28), (1, 24, 28), (1, 1, 6, 24, 28)])
def test_a_restored_stack_has_its_inputs_shape_and_can_be_saved(tmp_path, shape):
    restored = refocal.restore(spots((6, 24, 28)).ravel()[: np.prod(shape)].reshape(shape), **KEYS)
    assert np.asarray(restored).shape == shape
    restored.save(tmp_path / "cell.ome.tif")
    volume, voxel_um = refocal.read_volume(tmp_path / "cell.ome.tif")
    np.testing.assert_array_equal(volume.ravel(), restored.volume.ravel())
    assert voxel_um[1:] == pytest.approx((0.1, 0.1))


@pytest.mark.parametrize(("key", "said"), [("voxel", "voxel: unknown key"), ("output", "run")])
def test_a_wrong_keyword_is_named(key, said):
    with pytest.raises(refocal.RefocalError, match=said):
        refocal.restore(spots(), **KEYS, **{key: "a.tif"})


def test_the_operator_is_one_that_pylops_and_scipy_solve_with():
    operator = refocal.linear_operator((6, 24, 28), microscope=OPTICS, **GEOMETRY)
    assert isinstance(operator, pylops.LinearOperator)
    image = operator.matvec(np.random.default_rng(0).random(operator.shape[1], np.float32))
    for found in (
        pylops.optimization.basic.cgls(operator, image, niter=8),
        lsqr(operator, image, iter_lim=8),
    ):
        assert np.linalg.norm(operator.matvec(found[0].ravel()) - image) < 0.05 * np.linalg.norm(
            image
        )


def test_the_operator_asks_for_a_geometry_that_it_cannot_find():
    with pytest.raises(refocal.RefocalError, match="first_focus_um and z_direction: missing"):
        refocal.linear_operator((6, 24, 28), microscope=OPTICS, voxel_um=(0.3, 0.1, 0.1))


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"channels": [{"background": np.ones((24, 2))}]}, "an array of 24 x 2"),
        ({"figures": []}, "for files"),
    ],
)
def test_what_only_a_recipe_can_take_is_named(keys, named):
    with pytest.raises(refocal.RefocalError, match=named):
        refocal.restore(spots(), **KEYS | keys)


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)
    assert len(examples) > 2
    exec("\n".join(examples), {})
    assert Image.open("out/beads.before-after.png").width > 500


@pytest.mark.parametrize("page", ["restoration.md", "scaling.md"])
def test_the_manuals_recipes_are_valid(tmp_path, page):
    for text in re.findall(r"```yaml\n(.*?)```", (DOCS / page).read_text(), re.DOTALL):
        (tmp_path / "recipe.yaml").write_text(text)
        assert refocal.load_recipe(tmp_path / "recipe.yaml").model_fields_set


def test_a_picture_has_true_aspect_and_depth_running_down():
    volume = np.zeros((10, 40, 80))
    volume[:5, :20, :20] = 1  # A cube of 2 um, at the deep end.
    panel = Panel("", Projections.of(volume), (-0.4, 0.1, 0.1))
    white = np.asarray(draw_panels([[panel]])) > 245
    rows = np.flatnonzero(white[:, 50] & (white.sum(axis=1) > 100))
    xy, xz = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    side = white[xy[10]].sum()
    assert (len(xy), len(xz)) == pytest.approx((side, side), rel=0.1)
    assert xz[0] - xy[-1] > 2 * side


def test_one_page_lists_every_public_name_and_no_other():
    _, _, names = (DOCS / "python.md").read_text().partition("## Public names")
    rows = re.findall(r"^\| (`.*?) \|", names, re.MULTILINE)
    assert sorted(["hookimpl", *re.findall(r"`(\w+)`", "".join(rows))]) == sorted(refocal.__all__)
