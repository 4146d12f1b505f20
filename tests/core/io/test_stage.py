"""Where the stage stood, as each format says."""

import numpy as np
import pytest
import tifffile

from refocal import open_positions, write_volume

STACK = np.ones((2, 5, 6), np.uint16)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nd2/cluster.nd2", [(3914.34, -4155.46, -26056.95)]),
        ("czi/CellDivision_T3_Z6_CH1_X300_Y200_DCV_ZSTD.czi", [(1113.85, 18621.49, 16977.15)]),
        ("czi/xyz__multiple_images.czi", [(4016.68, 7132.4, -7512.8)] * 2),
        (
            "lif/PR2729_frameOrderCombinedScanTypes.lif",
            [(-0.02, y, x) for x in (53.59, 186.41) for y in (153.59, 286.41)],
        ),
        (
            "micromanager/181003_multi_pos_time_course_1_MMStack.ome.tif",
            [(101.15, -33984.15, -57494.55), (101.15, -33984.16, -58698.95)],
        ),
        ("metamorph/metaxpress", [(9353.32, 41385.4, 79813.4)]),
        ("reported/scanimage-3-movie.tif", [(-3374.8, -16607.4, -16246.2)]),
        ("reported/three-positions.dv", [(0, 100, x) for x in (100, 600, 1100)]),
        ("dv/toxo.dv", [(None, None, None)]),
    ],
)
def test_a_sample_gives_its_stage(data, name, expected):
    found = [position.stage_um for position in open_positions(data / "formats" / name)]
    np.testing.assert_allclose(np.array(found, float), np.array(expected, float), atol=0.006)


def test_ome_positions_have_units(tmp_path):
    plane = {"PositionX": [1.5] * 2, "PositionXUnit": ["mm"] * 2, "PositionY": [0.0] * 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", STACK, metadata={"axes": "ZYX", "Plane": plane})
    assert open_positions(tmp_path / "a.ome.tif")[0].stage_um == (None, 0, 1500)


def test_the_origin_of_imagej_is_in_pixels(tmp_path):
    keys = {"axes": "ZYX", "unit": "um", "xorigin": -40, "yorigin": 8}
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, resolution=(4, 4), metadata=keys)
    assert open_positions(tmp_path / "a.tif")[0].stage_um == (None, -2, 10)


def test_each_stack_of_a_folder_has_its_own_stage(tmp_path):
    for n in (1, 2):
        keys = {"axes": "ZYX", "Plane": {"PositionX": [10.0 * n] * 2}}
        tifffile.imwrite(tmp_path / f"cell{n}.ome.tif", STACK, metadata=keys)
    assert [position.stage_um[2] for position in open_positions(tmp_path)] == [10, 20]


def test_a_converted_zarr_has_what_its_ome_xml_kept(tmp_path):
    import zarr

    write_volume(tmp_path / "a.zarr/0.zarr", STACK)
    (tmp_path / "a.zarr/0.zarr").rename(tmp_path / "a.zarr/0")
    zarr.open_group(tmp_path / "a.zarr").attrs["ome"] = {"bioformats2raw.layout": 3}
    zarr.open_group(tmp_path / "a.zarr/OME")
    (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(
        '<OME><Image><StageLabel X="3" Y="4"/><Pixels><Channel EmissionWavelength="520"/></Pixels>'
        "</Image></OME>"
    )
    (image,) = open_positions(tmp_path / "a.zarr")
    assert image.stage_um == (None, 4, 3)
    assert image.metadata["microscope.emission_nm"].value == 520
