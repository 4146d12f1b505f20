"""A result's optics and its place on the stage, as other libraries read them."""

import numpy as np
import ome_types
import pytest
import tifffile
import yaozarrs
import zarr

import refocal
from runs import GEOMETRY, OPTICS, Echo, Identity, save, spots

IMAGE = spots((2, 4, 12, 16))
CROP = {"z": [1, 4], "y": [2, 12], "x": [8, 16]}
FIRST_VOXEL_UM = (50 + 1 * 0.3, -200 + 2 * 0.1, 1000 + 8 * 0.1)


def run(path, output, crop=CROP, **keys):
    given = {"input": {"path": path, "crop": crop, **GEOMETRY}, "microscope": OPTICS}
    given |= {"operator": Identity(), "solver": Echo(), "output": output}
    return refocal.run(given | keys)[0]


def tile(folder, suffix):
    """A crop of a tile. Its second channel is copied, so only the file knows its wavelength."""
    plane = {"PositionX": [1000] * 8, "PositionY": [-200] * 8, "PositionZ": [50] * 8}
    channel = {"Name": ["GFP", "Cy5"], "EmissionWavelength": [510, 670]}
    path = save(folder / "tile.ome.tif", IMAGE, Plane=plane, Channel=channel)
    return run(path, folder / f"out{suffix}", channels=[{}, {"action": "copy"}])


def test_ome_tiff(tmp_path):
    output = tile(tmp_path, ".ome.tif")
    ome = ome_types.from_tiff(output.path, validate=True)
    (image,), (lens,) = ome.images, ome.instruments[0].objectives
    assert [channel.emission_wavelength for channel in image.pixels.channels] == [530, 670]
    assert (lens.lens_na, lens.immersion.value) == (1.4, "Oil")
    assert (image.objective_settings.id, image.objective_settings.refractive_index) == (
        lens.id,
        1.515,
    )
    first, second, *_ = image.pixels.planes
    assert (first.position_z, first.position_y, first.position_x) == pytest.approx(FIRST_VOXEL_UM)
    assert (first.position_x_unit.value, second.position_z) == ("µm", pytest.approx(50.6))
    assert output.record["stage_um"] == pytest.approx(FIRST_VOXEL_UM)


def test_ome_zarr_is_valid_and_placed(tmp_path):
    store = tile(tmp_path, ".ome.zarr").path
    yaozarrs.validate_zarr_store(store)
    fine, coarse = zarr.open_group(store).attrs["ome"]["multiscales"][0]["datasets"]
    assert fine["coordinateTransformations"][1]["translation"] == pytest.approx(
        [0, *FIRST_VOXEL_UM]
    )
    scale, shift = coarse["coordinateTransformations"]
    assert scale["scale"] == pytest.approx([1, 0.3, 0.2, 0.2])
    # A voxel of that level lies between the two that it covers.
    assert shift["translation"][1:] == pytest.approx(np.add(FIRST_VOXEL_UM, (0, 0.05, 0.05)))


def test_imagej_has_the_stage_as_its_origin(tmp_path):
    with tifffile.TiffFile(tile(tmp_path, ".tif").path) as tiff:
        keys = tiff.imagej_metadata
    assert (keys["yorigin"], keys["xorigin"]) == pytest.approx((1998, -10008))


@pytest.mark.parametrize("suffix", [".ome.tif", ".tif", ".ome.zarr"])
def test_a_vendors_optics_and_stage_come_back(data, tmp_path, suffix):
    (raw,) = refocal.open_positions(path := data / "formats/nd2/cluster.nd2")
    output = run(
        path,
        tmp_path / f"out{suffix}",
        {"t": [0, 1]},
        microscope={"sample_index": 1.33, "pinhole_au": 1, "excitation_nm": 488},
    )
    (restored,) = refocal.open_positions(output.path)
    assert restored.stage_um == pytest.approx(raw.stage_um)
    for key in ("name", "objective", "na", "magnification", "immersion_index", "emission_nm"):
        before, after = (one.metadata_for(1)[f"microscope.{key}"].value for one in (raw, restored))
        assert after == before


def test_without_a_stage_only_a_crop_is_placed(tmp_path):
    path = save(tmp_path / "a.ome.tif", IMAGE)
    whole, part = run(path, tmp_path / "whole.ome.tif", None), run(path, tmp_path / "part.ome.tif")
    assert not ome_types.from_tiff(whole.path).images[0].pixels.planes
    assert refocal.open_positions(part.path)[0].stage_um == pytest.approx((0.3, 0.2, 0.8))
