import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refocal import Axis, Canvas

inside = st.floats(-1, 1)


def centroid(canvas):
    positions = np.meshgrid(*(axis.centres for axis in canvas.axes), indexing="ij")
    return [np.average(each, weights=canvas.volume) for each in positions]


@given(st.tuples(inside, inside, inside))
def test_a_point_keeps_its_amount_and_place_on_uneven_planes_that_run_backward(position):
    depths = np.array([3, 1.2, 0.1, -0.4, -2])
    across = Axis.even(-1.5, 0.3, 11)
    canvas = Canvas([Axis(depths, -np.gradient(depths)), across, across])
    canvas.add_points(np.array([position]), 5)
    assert canvas.volume.sum() == pytest.approx(5, rel=1e-5)
    assert centroid(canvas) == pytest.approx(position, abs=1e-5)


def test_points_fade_out_of_the_volume():
    canvas = Canvas.regular((0, 0, 0), (1, 1, 1), (1, 2, 2))
    canvas.add_points(np.array([[0, 0, -0.25], [0, 9, 0], [-1, 0, 0], [0, 1, 1.5]]), 1)
    assert canvas.volume.tolist() == [[[0.75, 0], [0, 0.5]]]


def test_cells_of_half_the_size_are_binned():
    fine = np.random.default_rng(0).random((4, 6, 8), np.float32)
    axes = [Axis.even(-0.25, 0.5, size) for size in fine.shape]
    canvas = Canvas.regular((1, 0, 0), (-1, 1, 1), (2, 3, 4)).add_cells(fine, axes)
    binned = fine.reshape(2, 2, 3, 2, 4, 2).sum(axis=(1, 3, 5))
    np.testing.assert_allclose(canvas.volume, binned[::-1], rtol=1e-5)


def test_cells_elsewhere_add_nothing():
    canvas = Canvas.regular((0, 0, 0), (1, 1, 1), (2, 2, 2))
    assert not canvas.add_cells(np.ones((1, 1, 1)), [Axis.even(9, 1, 1)] * 3).volume.any()
