import numpy as np
import pytest

from refocal import Canvas, Specimen, View, relative_error
from refocal.components.registry import installed

VIEW = View(np.zeros(3), np.array([5, 8, 8]), np.array([0, 4, 4]), 0.2, 0)


def drawn(name, voxel_um=0.2, **keys):
    """On the view and a margin of 1 um."""
    shape = [round(size / voxel_um) for size in (7, 10, 10)]
    canvas = Canvas.regular([voxel_um / 2 - 1] * 3, [voxel_um] * 3, shape)
    installed().components(Specimen)[name](**keys).draw(canvas, VIEW, np.random.default_rng(0))
    return canvas.volume


@pytest.mark.parametrize(
    ("name", "keys", "dye"),
    [
        ("three-spheres", {}, 3 * np.pi / 6 * 0.45**3),
        ("large-bead", {}, np.pi / 6 * 4**3),
        ("annulus", {}, np.pi / 6 * (2.4**3 - 1.2**3)),
        ("two-discs", {}, 2 * np.pi / 6 * 0.36**3),
        ("beads", {"count": 7, "diameter_um": 0.1}, 7 * np.pi / 6 * 0.1**3),
        ("usaf", {"groups": [11]}, 7.5 * sum((1000 / 2 ** (11 + n / 6)) ** 2 for n in range(6))),
    ],
)
def test_a_solid_holds_the_dye_that_its_geometry_gives(name, keys, dye):
    assert drawn(name, **keys).sum() == pytest.approx(dye, rel=0.02)


@pytest.mark.parametrize("name", ["cell", "pollen", "annulus"])
def test_a_specimen_is_the_same_on_any_grid(name):
    coarse, fine = (
        drawn(name, voxel).reshape(7, n, 10, n, 10, n).sum(axis=(1, 3, 5))
        for voxel, n in [(0.1, 10), (0.0625, 16)]
    )
    assert relative_error(coarse, fine) < 0.04


def test_the_cell_runs_out_of_the_field_but_not_into_the_coverslip():
    cell = drawn("cell", depths_um=(-1, 4))
    assert all(part.any() for part in (cell[:, :4], cell[:, -4:], cell[..., :4], cell[..., -4:]))
    assert not cell[:4].any()
