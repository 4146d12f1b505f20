"""Folders of planes, and Zarr stores."""

import numpy as np
import pytest
import tifffile

from refocal import RefocalError, open_positions, write_volume


def fill(folder, names, shape=(5, 6)):
    """Each file holds its place in `names`."""
    for index, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / name, np.full(shape, index, np.uint16))


def contents(recording):
    volumes = [recording.read(t, c)[:, 0, 0] for t, c in np.ndindex(recording.shape[:2])]
    return np.concatenate(volumes).tolist()


@pytest.mark.parametrize(
    "names",
    [
        [f"plane{z}.tif" for z in range(8, 12)],
        [f"plane{z}.ome.tif" for z in range(8, 12)],
        [f"ZStep_{z}/cell.tif" for z in range(12)],
        [f"cell-{z}.TIF" for z in (1, 2, 10)],
        [f"cell3_z_{z}um.tif" for z in (-1.0, -0.5, 0.0, 0.5)],
        [f"pl_z{z}.tif" for z in range(-2, 3)],
        [f"pl_z-{z}.tif" for z in range(3)],
        [f"cell_{z}um.tif" for z in range(3)],
        [f"cell_{z}.tif" for z in range(400, 404)],
        [f"cell_P{z}.tif" for z in range(97, 101)],
        [f"scan_{90 - 7 * z * z}_z{z}.tif" for z in range(4)],
    ],
)
def test_natural_order(tmp_path, names):
    fill(tmp_path, names)
    (tmp_path / f"._{names[0][-8:]}").write_text("left by macOS")
    (tmp_path / "notes.txt").touch()
    (stack,) = open_positions(tmp_path)
    assert stack.shape == (1, 1, len(names), 5, 6)
    assert contents(stack) == list(range(len(names)))


@pytest.mark.parametrize(
    "pattern",
    [
        "Pos{p}/img_channel00{c}_position00{p}_time00{t}_z00{z}.tif",
        "r01c0{p}f01p0{z}-ch{c}sk{t}fk1fl1.tiff",
        "a_s{p}_t{t}_z{z}_ch0{c}.tif",
        "TimePoint_1{t}/ZStep_1{z}/Plate_{well}07_s1_w{c}{z}{t}AB-{p}F.tif",
        "Images/r03c0{p}/r03c0{p}f01p0{z}-ch0{c}t0{t}.tiff",
        "r03c05f0{p}p0{z}-ch0{c}t0{t}.tiff",
        "2C-3W_{well}0{p}_T000{t}F001L01A0{c}Z0{z}C0{c}.tif",
        "plate_C03_T000{t}F00{p}L01A01Z0{z}C0{c}.tif",
        "data/{well}1--W0000{p}--P00001--Z0000{z}--T0000{t}--{dye}.tif",
        "A1--W00001--P0000{p}--Z0000{z}--T0000{t}--{protein}.tif",
        "{well}-Site_0/img_00000000{t}_{protein}_00{z}.tif",
        "{well}03_{dye}_t{t}_z{z}.tif",
        "C{c}-{word}_s{p}_t{t}_z{z}.tif",
        "W000{p}F0001T000{t}Z00{z}C{c}.tif",
        "imgt{t}xy{p}z{z}c{c}.tif",
        "pl_s{p}_t{t}_w4{c}5_z{z}.tif",
        "pl_s{p}_t{t}_C0{c}_z{z}.tif",
        "{dye}/WellC0{p}_t{t}_z{z}.tif",
    ],
)
def test_names_give_the_axes(tmp_path, pattern):
    grid = np.ndindex(2, 2, 2, 3)
    words = [
        {"dye": "Cy5", "protein": "H2B_488", "word": "tubulin"},
        {"dye": "DAPI", "protein": "lamin", "word": "actin"},
    ]
    names = [pattern.format(p=p, well="EF"[p], t=t, c=c, z=z, **words[c]) for p, t, c, z in grid]
    fill(tmp_path, names)
    first, second = open_positions(tmp_path)
    assert first.shape[:3] == (2, 2, 3)
    assert contents(first) + contents(second) == list(range(24))


def test_numbered_stacks_are_positions_and_timed_ones_a_series(tmp_path):
    fill(tmp_path / "a", ["cell1.tif", "cell2.tif"], (7, 5, 6))
    fill(tmp_path / "b", ["cell_t1.tif", "cell_t2.tif"], (7, 5, 6))
    fill(tmp_path / "c", ["plate_B01.tif", "plate_B02.tif"], (7, 5, 6))
    assert len(open_positions(tmp_path / "c")) == 2
    assert [contents(one) for one in open_positions(tmp_path / "a")] == [[0] * 7, [1] * 7]
    assert open_positions(tmp_path / "b")[0].shape[:3] == (2, 1, 7)


def test_an_unknown_word_beside_a_known_one_is_asked_for(tmp_path):
    fill(tmp_path, [f"p{p}_t{t}.tif" for t in range(3) for p in range(2)])
    with pytest.raises(RefocalError, match=r"along T\?YX.*input\.axes"):
        open_positions(tmp_path)
    assert [contents(one) for one in open_positions(tmp_path, "TPYX")] == [[0, 2, 4], [1, 3, 5]]


def test_channels_are_named_by_their_files(tmp_path):
    fill(tmp_path, [f"{name}{z}.tif" for name in ("bf", "gfp") for z in range(3)])
    (stack,) = open_positions(tmp_path)
    assert stack.shape[:3] == (1, 2, 3)
    assert [(one.name, one.transmitted) for one in stack.channels] == [("bf", True), ("gfp", False)]


def test_micro_manager_describes_its_folder(tmp_path):
    fill(tmp_path, [f"img_000000000_Default_00{z}.tif" for z in range(3)])
    summary = '{"Summary": {"z-step_um": -0.4, "PixelSize_um": 0.11}, "FrameKey-0-0-0": {'
    (tmp_path / "metadata.txt").write_text(summary)
    assert open_positions(tmp_path)[0].voxel_um == (0.4, 0.11, 0.11)


def test_a_metamorph_wave_without_a_z_series_is_copied(tmp_path):
    fill(tmp_path, [f"a_w1Lamp_t{t}.TIF" for t in (1, 1, 2)])
    fill(tmp_path, [f"a_w2GFP_t{t}.TIF" for t in (1, 2)], (5, 5, 6))
    (series,) = open_positions(tmp_path)
    assert contents(series) == [0, 0, 1, 0, 0, *[0] * 5, 0, 0, 2, 0, 0, *[1] * 5]
    assert [(one.name, one.transmitted) for one in series.channels] == [
        ("Lamp", True),
        ("GFP", False),
    ]


def test_a_metaxpress_wave_in_one_step_is_copied(tmp_path):
    fill(tmp_path, [*(f"ZStep_{z}/a_C07_w1.tif" for z in (1, 2, 3)), "ZStep_1/a_C07_w2.tif"])
    (stack,) = open_positions(tmp_path)
    assert contents(stack) == [0, 1, 2, 3, 0, 0]
    assert stack.channels[1].transmitted


def test_a_stray_file_is_left_out_aloud(tmp_path):
    fill(tmp_path, ["z1.tif", "z2.tif", "dark.tif"])
    (stack,) = open_positions(tmp_path)
    assert contents(stack) == [0, 1]
    assert "dark.tif" in stack.notes[0]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "no TIFF or PNG"),
        (["z1", "z2", "z3", "z5", "z6"], "skip from 3 to 5"),
        (["c1_z1", "c1_z2", "c2_z1"], "do not make up 2 C x 2 Z"),
        (["a_1_1", "a_1_2", "a_2_1", "a_2_2"], "input.axes"),
        (["actin_z1", "actin_z2", "lamin_z1", "lamin_z2"], "input.axes"),
        (["f1_c1", "f1_c2", "f2_c1", "f2_c2"], "input.axes"),
        (["cell1_z1", "cell1_z2", "cell2_z1", "cell2_z2"], "input.axes"),
        (["w1_c1", "w1_c2", "w2_c1", "w2_c2"], "input.axes"),
        (["plate_C01_z1", "plate_C01_z2", "plate_C02_z1", "plate_C02_z2"], "input.axes"),
        (["plate_B01", "plate_B02", "plate_B03"], "input.axes"),
        (["cell_405nm", "cell_488nm", "cell_561nm"], "input.axes"),
        (["cell_405", "cell_488", "cell_561"], "input.axes"),
        (["cell_0min", "cell_5min", "cell_10min"], "input.axes"),
        (["a1", "a2", "a3", "beads1", "beads2"], "more than one series"),
        (["c1_z1", "c1_z2", "c1_z3", "c2_z1"], "do not make up 2 C x 3 Z"),
    ],
)
def test_an_ambiguous_folder_is_refused(tmp_path, names, message):
    fill(tmp_path, [f"{name}.tif" for name in names])
    with pytest.raises(RefocalError, match=message):
        open_positions(tmp_path)


def test_metaxpress_projections_are_no_plane(data, tmp_path):
    for file in (data / "formats/metamorph/metaxpress").glob("ZStep_*/*.tif"):
        for step in {file.parent.name, file.parent.name.replace("8", "0")}:
            (tmp_path / step).mkdir()
            (tmp_path / step / file.name).symlink_to(file)
    assert (tmp_path / "ZStep_0").exists()
    assert open_positions(tmp_path)[0].shape[2] == 3


def test_a_bad_plane_is_named(tmp_path):
    fill(tmp_path, ["z1.tif", "z2.tif", "z3.tif"])
    fill(tmp_path, ["z3.tif"], (6, 5))
    (tmp_path / "z2.tif").write_bytes((tmp_path / "z2.tif").read_bytes()[:-9])
    (stack,) = open_positions(tmp_path)
    for z in (1, 2):
        with pytest.raises(RefocalError, match=f"z{z + 1}.tif"):
            stack.read(region=(slice(z, z + 1),))


def test_a_plate_has_a_position_for_each_field(tmp_path):
    import zarr

    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w")
    plate.attrs["ome"] = {"plate": {"wells": [{"path": "A/1"}, {"path": "B/1"}]}}
    for value, well in enumerate(["A/1", "B/1"]):
        plate.create_group(well).attrs["ome"] = {"well": {"images": [{"path": "0"}]}}
        write_volume(tmp_path / "field.zarr", np.full((2, 5, 6), value))
        (tmp_path / "field.zarr").rename(tmp_path / "plate.zarr" / well / "0")
    found = {one.name: contents(one) for one in open_positions(tmp_path / "plate.zarr")}
    assert found == {"A/1/0": [0, 0], "B/1/0": [1, 1]}


def test_a_damaged_chunk_is_refused(tmp_path):
    write_volume(tmp_path / "a.zarr", np.ones((2, 5, 6)))
    (tmp_path / "a.zarr/0/c/1/0/0").write_bytes(b"cut")
    with pytest.raises(RefocalError, match=r"a\.zarr: cannot be read"):
        open_positions(tmp_path / "a.zarr")[0].read()


def test_pickled_chunks_are_never_decoded(tmp_path):
    import numcodecs
    import zarr

    group = zarr.open_group(tmp_path, mode="w", zarr_format=2)
    group.create_array("0", shape=(5, 6), dtype="u2", filters=[numcodecs.Pickle()])
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": [{"path": "0"}]}]
    with pytest.raises(RefocalError, match="pickled"):
        open_positions(tmp_path)
