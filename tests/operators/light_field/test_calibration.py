"""Finding the lenslets, and rectifying."""

import numpy as np
import pytest
import tifffile
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import refocal
from light_fields import binned
from refocal.cli import main
from refocal_operators.light_field.calibration import find_grid
from refocal_operators.light_field.rectify import Rectifier
from refocal_operators.light_field.settings import LensletGrid


def discs(shape, pitch, degrees=0.0, centre=(3.0, 5.0), diameter=1.0, hexagonal=False):
    """Even discs, drawn in real space."""
    y, x = ((np.arange(2 * n) - 0.5) / 2 - at for n, at in zip(shape, centre, strict=True))
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    down, along = (cos * y[:, None] - sin * x) / pitch[0], (sin * y[:, None] + cos * x) / pitch[1]
    height, light = (0.75**0.5 if hexagonal else 1), 0
    for below in (0, 1):
        row = np.floor(down / height) + below
        shifted = along + hexagonal * row / 2
        for beside in (0, 1):
            radius = np.hypot(down - row * height, shifted - np.floor(shifted) - beside)
            light += np.clip(0.5 + 12 * (diameter / 2 - radius), 0, 1)
    return binned(light, 2) / 4


def assert_found(grid, pitch, degrees, centre=(3.0, 5.0)):
    assert grid.pitch_px == pytest.approx(pitch, abs=0.01)
    assert grid.rotation_deg == pytest.approx(degrees, abs=0.02)
    lenslets = np.linalg.solve(grid.basis, np.subtract(centre, grid.centre_px))
    assert lenslets == pytest.approx(np.round(lenslets), abs=0.02)


@pytest.mark.parametrize(
    ("pitch", "degrees", "diameter"),
    [
        ((15.41, 15.39), -0.11, 1.0),
        ((9.2, 9.35), 3.0, 0.7),
        ((21.0, 21.0), 0.0, 1.12),
        ((13.3, 13.3), -17.0, 1.45),
    ],
)
def test_the_grid_is_found_despite_dust_vignetting_and_a_dead_strip(pitch, degrees, diameter):
    y, x = np.ogrid[:300, :360]
    white = 2000 * discs((300, 360), pitch, degrees, diameter=diameter)
    white *= np.exp(-((y - 100) ** 2 + (x - 200) ** 2) / 300**2) * (np.hypot(y - 80, x - 90) > 14)
    white[:, :23] = 0
    white = np.random.default_rng(0).poisson(white + 100).astype(float)
    assert_found(find_grid(white, "white", is_white=True, disc=diameter).lenslets, pitch, degrees)


def test_the_real_grid_agrees_with_lfanalyze_from_the_white_frame_and_from_the_specimen(data):
    for name in "white", "raw":
        frame = tifffile.imread(data / "light-field" / "vesicle" / f"{name}.tif")
        grid = find_grid(frame, name, is_white=name == "white", disc=1.0).lenslets
        assert grid.pitch_px == pytest.approx((15.410, 15.388), abs=0.01)
        assert grid.rotation_deg == pytest.approx(-0.11, abs=0.02)


@pytest.mark.parametrize("is_white", [True, False])
@pytest.mark.parametrize(
    "frame",
    [
        np.zeros((90, 90)),
        np.full((90, 90), 7.0),
        np.full((90, 90), np.nan),
        np.ones((2, 3)),
        np.random.default_rng(0).poisson(500, (200, 200)),
        np.random.default_rng(0).poisson(0.01, (200, 200)),
        np.outer(np.hanning(200), np.hanning(180)),
        np.tile(1 + np.cos(np.arange(200) / 2), (200, 1)),
    ],
    ids=["black", "even", "nan", "tiny", "noise", "sparse", "vignette", "stripes"],
)
def test_a_frame_without_a_grid_is_refused(frame, is_white):
    with pytest.raises(refocal.RefocalError, match="frame: no lenslet grid"):
        find_grid(frame, "frame", is_white=is_white, disc=None)


@pytest.mark.parametrize("degrees", [0, 11, 30, 45])
def test_a_hexagonal_grid_is_refused_by_name(degrees):
    with pytest.raises(refocal.RefocalError, match="hexagonal"):
        find_grid(
            discs((200, 220), (14.2, 14.2), degrees, hexagonal=True), "w", is_white=True, disc=1
        )


def test_the_spots_of_one_emitter_are_not_taken_for_the_lenslets():
    with pytest.raises(refocal.RefocalError, match="no lenslet grid"):
        find_grid(discs((200, 200), (17.5, 17.5), diameter=0.2), "frame", is_white=False, disc=1)


@given(
    pitch=st.floats(5, 12),
    degrees=st.floats(-10, 10),
    skew=st.floats(-1, 1),
    seed=st.integers(0, 9),
)
def test_rectifying_keeps_the_counts_and_their_place(pitch, degrees, skew, seed):
    pitches = (pitch, 1.02 * pitch)
    grid = LensletGrid(pitch_px=pitches, rotation_deg=degrees, skew_deg=skew, centre_px=(9.3, 4.1))
    frame = np.zeros((70, 80))
    frame[25:40, 30:55] = np.random.default_rng(seed).poisson(0.5, (15, 25))
    rectifier = Rectifier(grid, frame.shape)
    rectified = rectifier(frame)
    assert rectified.min() > -1e-5
    assert rectified.sum() == pytest.approx(frame.sum(), rel=1e-5)
    before, after = (
        np.tensordot(np.indices(each.shape), each) / each.sum() for each in (frame, rectified)
    )
    assert np.array(rectifier.raw_position(*after)) == pytest.approx(before, abs=0.1)


def test_a_rectified_frame_is_left_as_it_is():
    frame = np.random.default_rng(0).random((32, 48))
    rectifier = Rectifier(LensletGrid(pitch_px=(8, 8), centre_px=(11.5, 3.5)), frame.shape)
    assert rectifier(frame) == pytest.approx(frame, abs=1e-6)
    assert rectifier.is_inside().all()


def test_calibrate_prints_keys_for_a_recipe_and_draws_the_fit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    white = (100 + 9000 * discs((150, 170), (12.3, 12.4), 0.7)).astype(np.uint16)
    Image.fromarray(white).save("white.png")
    tifffile.imwrite("dark.tif", np.full_like(white, 100))
    assert main(["calibrate", "white.png", "--dark", "dark.tif"]) == 0
    keys = yaml.safe_load(capsys.readouterr().out.split("operator:\n")[1].split("Wrote")[0])
    assert_found(LensletGrid(**keys["lenslets"]), (12.3, 12.4), 0.7)
    assert (tmp_path / "white.lenslets.png").exists()

    assert main(["calibrate", "white.png", "--picture", "white.png"]) == 2
    assert np.array_equal(Image.open("white.png"), white)
    assert main(["calibrate", "white.png"]) == 0
    Image.fromarray(white).save("other.png")
    for taken in ("white.png", "white.lenslets.png"):
        assert main(["calibrate", "other.png", "--picture", taken]) == 2
    assert main(["calibrate", "other.png", "--picture", "white.lenslets.png", "--overwrite"]) == 0
    assert main(["calibrate", "dark.tif"]) == 2
    assert "no lenslet grid" in capsys.readouterr().err
