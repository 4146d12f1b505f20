"""Files whose pages are not what their sizes suggest."""

import numpy as np
import pytest
import tifffile

import runs
from refocal import RefocalError, open_positions, write_volume
from refocal.cli import main
from refocal.io import Layout, write_image

PIXEL = {"PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}
STEP = {"PhysicalSizeZ": 0.3}
TIMED = {"TimeIncrement": 2.0}


def numbered(count):
    """Each page holds its number, from 1."""
    return np.arange(1, count + 1, dtype=np.uint16)[:, None, None] * np.ones((8, 9), np.uint16)


def contents(recording):
    volumes = [recording.read(t, c)[:, 0, 0] for t, c in np.ndindex(recording.shape[:2])]
    return np.reshape(volumes, recording.shape[:3])


def at(*z_um):
    return {"Plane": {"PositionZ": list(z_um), "PositionZUnit": ["µm"] * len(z_um)}}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize(
    ("metadata", "verdict"),
    [
        ({}, "movie"),
        (TIMED, "movie"),
        ({"PhysicalSizeZ": 1.0} | TIMED, "movie"),
        ({"PhysicalSizeZ": 1.0} | at(5, 5, 5, 5, 5, 5), "movie"),
        ({"PhysicalSizeZ": 1.0}, "question"),
        (STEP | at(5, 5, 5, 5, 5, 5), "movie"),
        (at(5, 5.2, 4.9, 5, 5.05, 4.7), "movie"),
        (at(5, 5.01, 5.02, 5.03, 5.04, 5.05), "movie"),
        (at(0, 0.3, 0.6, 0.9, 1.2, 1.5), "stack"),
        (STEP | TIMED | at(1.5, 1.2, 0.9, 0.6, 0.3, 0), "stack"),
        (STEP, "question"),
        (STEP | TIMED, "question"),
        (TIMED | at(0, 0.3, 0.6, 0.9, 1.2, 1.5), "question"),
        (at(0, 0.3, 0.6, 0, 0.3, 0.6), "question"),
    ],
)
def test_frames_that_may_be_planes(path, metadata, verdict):
    tifffile.imwrite(path, numbered(6), ome=True, metadata={"axes": "TYX"} | PIXEL | metadata)
    (recording,) = open_positions(path)
    assert ("input.axes" in recording.question) == (verdict == "question")
    if verdict != "question":
        assert recording.shape[:3] == {"movie": (6, 1, 1), "stack": (1, 1, 6)}[verdict]
    if verdict == "stack":
        assert recording.voxel_um == (0.3, 0.1, 0.1)
    assert recording.as_series().shape[:3] == (6, 1, 1)
    (movie,) = open_positions(path, "TYX")
    assert (movie.shape[0], movie.question) == (6, "")


def test_the_question_stops_a_run_until_it_is_answered(path, tmp_path, capsys):
    metadata = {"axes": "TYX", "spacing": 0.3, "unit": "um"}
    tifffile.imwrite(path, runs.spots(), imagej=True, resolution=(10, 10), metadata=metadata)
    assert main(["init", str(path)]) == 0
    assert "input.axes" in capsys.readouterr().err
    assert main(["run", str(runs.recipe(tmp_path, path.name))]) == 2
    assert "input.axes" in capsys.readouterr().err
    assert main(["run", str(runs.recipe(tmp_path, path.name, {"axes": "ZYX"}))]) == 0
    assert open_positions(tmp_path / "out/cell.ome.tif")[0].shape[:3] == (1, 1, 6)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_step_in_the_recipe_puts_untimed_frames_in_doubt(path, tmp_path, capsys, kind):
    tifffile.imwrite(path, runs.spots(), metadata={"axes": "TYX"}, **{kind: True})
    assert main(["check", str(runs.recipe(tmp_path, path.name))]) == 2
    assert "input.axes" in capsys.readouterr().err
    for answer in ({"axes": "ZYX"}, {"axes": "TYX"}, {"voxel_um": [None, 0.1, 0.1]}):
        assert main(["check", str(runs.recipe(tmp_path, path.name, answer))]) == 0


@pytest.mark.parametrize("name", ["a.tif", "a.ome.tif", "a.zarr"])
def test_a_restored_movie_stays_one(tmp_path, name):
    write_image(tmp_path / name, Layout((6, 1, 1, 8, 9), (0.3, 0.1, 0.1)), [numbered(6)])
    (recording,) = open_positions(tmp_path / name)
    assert (recording.shape[0], recording.question) == (6, "")


def new(**settings):
    lines = (f"SI.{key.replace('_', '.')} = {value}" for key, value in settings.items())
    return {"software": "\n".join(lines)}


def old(prefix, **settings):
    return {"description": "\r".join(f"{prefix}{key}={value}" for key, value in settings.items())}


def scanned(path, count, header):
    with tifffile.TiffWriter(path, bigtiff="software" in header) as tiff:
        for page in numbered(count):
            tiff.write(page, metadata=None, contiguous=False, **header)


@pytest.mark.parametrize(
    ("count", "header", "pages"),
    [
        (
            3,
            new(
                hStackManager_actualNumSlices=3,
                hStackManager_framesPerSlice=4,
                hScan2D_logAverageFactor=4,
            ),
            [[[1, 2, 3]]],
        ),
        (
            6,
            new(
                hStackManager_numSlices=3,
                hStackManager_framesPerSlice=4,
                hScan2D_logAverageFactor=2,
            ),
            [[[1, 3, 5]], [[2, 4, 6]]],
        ),
        (
            12,
            new(
                hChannels_channelSave="[1;3]",
                hFastZ_enable="true",
                hStackManager_actualNumSlices=2,
                hStackManager_framesPerSlice="Inf",
                hStackManager_numFramesPerVolume=2,
                hStackManager_numFramesPerVolumeWithFlyback=3,
            ),
            [[[1, 3], [2, 4]], [[7, 9], [8, 10]]],
        ),
        (
            8,
            new(
                hFastZ_enable="true",
                hFastZ_numVolumes=9,
                hFastZ_discardFlybackFrames="true",
                hFastZ_numDiscardFlybackFrames=1,
                hStackManager_numSlices=2,
                hStackManager_framesPerSlice=50,
            ),
            [[[1, 2]], [[4, 5]], [[7, 8]]],
        ),
        (
            5,
            new(hStackManager_actualNumSlices=2, hStackManager_actualNumVolumes="Inf")
            | {"description": "frameNumberAcquisition = 6"},
            [[[2, 3]], [[4, 5]]],
        ),
        (2, new(hStackManager_enable="false", hStackManager_actualNumSlices=2), [[[1]], [[2]]]),
        (4, old("scanimage.SI4.", channelsSave="[1;2]", stackNumSlices=2), [[[1, 3], [2, 4]]]),
        (2, old("scanimage.SI5.", stackNumSlices=1, acqNumFrames=2), [[[1]], [[2]]]),
        (2, old("state.acq.", numberOfZSlices=2, numberOfFrames=8, averaging=1), [[[1, 2]]]),
        (
            4,
            old("state.acq.", numberOfZSlices=1, numberOfFrames=2, numberOfChannelsSave=2),
            [[[1], [2]], [[3], [4]]],
        ),
    ],
    ids=[
        *("averaged", "frames per slice", "flyback", "older flyback", "second file"),
        *("stack switched off", "version 4", "version 5", "version 3 stack", "version 3 movie"),
    ],
)
def test_scanimage_axes(path, count, header, pages):
    scanned(path, count, header)
    assert contents(open_positions(path)[0]).tolist() == pages


def test_scanimage_planes_listed_one_by_one(path):
    settings = {"hStackManager_stackZStepSize": 5, "hStackManager_zs": "[2 2.5 3.5]"}
    scanned(path, 3, new(hStackManager_actualNumSlices=3, **settings))
    assert open_positions(path)[0].metadata["input.travel_um"].value == (0, 0.5, 1.5)


@pytest.mark.parametrize("count", [3, 7])
def test_scanimage_pages_that_contradict_the_header(path, count):
    scanned(path, count, new(hStackManager_actualNumSlices=5))
    with pytest.raises(RefocalError, match=r"input\.axes"):
        open_positions(path)
    assert contents(open_positions(path, "ZYX")[0]).shape == (1, 1, count)


def test_a_cut_scanimage_file_is_damaged(path):
    scanned(path, 6, new(hStackManager_actualNumSlices=3, hStackManager_actualNumVolumes=2))
    with tifffile.TiffFile(path) as tiff:
        end = tiff.pages[3].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(RefocalError, match="damaged"):
        open_positions(path)


def ome(body, sizes, names=("GFP",), uuid=""):
    channels = "".join(f'<Channel Name="{name}"/>' for name in names)
    return (
        f'<?xml version="1.0"?><OME {uuid}><Image><Pixels DimensionOrder="XYZCT" SizeX="9" '
        f'SizeY="8" SizeC="{len(names)}" {sizes}>{channels}{body}</Pixels></Image></OME>'
    )


def sparse(path, names, places, times=1, pages=None):
    body = "".join(
        f'<TiffData FirstT="{t}" FirstC="{c}" FirstZ="{z}" IFD="{n}"/>'
        for n, (t, c, z) in enumerate(places)
    )
    text = ome(body, f'SizeZ="3" SizeT="{times}"', names)
    pages = numbered(len(places)) if pages is None else pages
    tifffile.imwrite(path, pages, description=text, metadata=None, photometric="minisblack")
    return open_positions(path)[0]


@pytest.mark.parametrize(("name", "z"), [("BF", 0), ("BF", 1), ("DAPI", 2)])
@pytest.mark.parametrize("lone", [0, 1])
def test_a_channel_at_one_plane_is_copied(path, name, z, lone):
    places = [(t, c, n) for t, c, n in np.ndindex(2, 2, 3) if c != lone or n == z]
    recording = sparse(path, [name if c == lone else "GFP" for c in range(2)], places, times=2)
    expected = np.zeros((2, 2, 3))
    expected[tuple(np.transpose(places))] = range(1, 9)
    np.testing.assert_array_equal(contents(recording), expected)
    assert [channel.transmitted for channel in recording.channels] == [lone == 0, lone == 1]


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["GFP", "DAPI"], [(1, 1), (1, 2)]),
        (["GFP", "BF"], [(1, 2)]),
        (["GFP", "BF"], [(0, 2), (1, 0), (1, 2)]),
        (["GFP", "BF"], [(0, 1), (0, 2), (1, 1), (1, 2)]),
    ],
)
def test_other_missing_planes_are_damage(path, names, missing):
    places = [(0, *place) for place in np.ndindex(2, 3) if place not in missing]
    with pytest.raises(RefocalError, match="damaged"):
        contents(sparse(path, names, places))


def test_a_set_without_file_names_is_found_by_uuid(tmp_path):
    body = "".join(f'<TiffData FirstZ="{z}" IFD="0"><UUID>urn:{z}</UUID></TiffData>' for z in "012")
    for z, name in enumerate("cab"):
        text = ome(body, 'SizeZ="3" SizeT="1"', uuid=f'UUID="urn:{z}"')
        tifffile.imwrite(tmp_path / f"{name}.tif", numbered(3)[z], description=text, metadata=None)
    for given in (tmp_path, tmp_path / "a.tif"):
        assert contents(open_positions(given)[0]).tolist() == [[[1, 2, 3]]]
    write_volume(tmp_path / "b.tif", numbered(1))
    with pytest.raises(RefocalError, match="urn:2 is not in the same folder"):
        open_positions(tmp_path / "a.tif")


@pytest.mark.parametrize(
    ("name", "positions", "sizes"),
    [
        ("scanimage-averaged.tif", 1, (1, 1, 20)),
        ("scanimage-two-volumes.tif", 1, (2, 1, 20)),
        ("scanimage-3-movie.tif", 1, (30, 1, 1)),
        ("stack-saved-as-frames.ome.tif", 1, (1, 1, 20)),
        ("bright-field-at-one-plane.ome.tif", 1, (1, 2, 20)),
        ("harmony", 2, (1, 2, 3)),
        ("micromanager-1.4", 1, (1, 2, 3)),
        ("metaxpress-one-channel", 1, (1, 1, 2)),
        ("yokogawa", 4, (1, 2, 4)),
    ],
)
def test_reported_files(data, name, positions, sizes):
    found = open_positions(data / "formats/reported" / name)
    assert [contents(one).shape for one in found] == [sizes] * positions


def test_the_fluorescence_beside_one_bright_field_plane_is_restored(path, tmp_path):
    pages = runs.spots((4, 8, 9))
    sparse(path, ["GFP", "BF"], [(0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 1, 1)], pages=pages)
    assert main(["run", str(runs.recipe(tmp_path, path.name))]) == 0
    restored, lamp = runs.result(tmp_path)
    assert restored.any()
    assert not np.array_equal(restored, pages[:3])
    np.testing.assert_array_equal(lamp, [0 * pages[3], pages[3], 0 * pages[3]])


@pytest.mark.parametrize("z_um", [(0, 0.6, 0.3, 0.9), (0, 0.3, 0.3, 0.6)])
@pytest.mark.parametrize("unit", [None, "µm", "reference frame"])
def test_planes_out_of_order_stop_a_run(path, tmp_path, capsys, z_um, unit):
    planes = {"Plane": {"PositionZ": z_um} | ({"PositionZUnit": [unit] * 4} if unit else {})}
    runs.save(path, runs.spots((4, 24, 28)), **planes)
    assert main(["run", str(runs.recipe(tmp_path, path.name))]) == 2
    assert "out of order" in capsys.readouterr().err


@pytest.mark.parametrize("mode", ["STED", "SPIM", "StructuredIllumination"])
def test_a_mode_without_a_model_is_handed_on(path, mode):
    runs.save(path, numbered(5), Channel={"AcquisitionMode": mode})
    assert open_positions(path)[0].metadata["microscope.name"].value is None


def test_a_silicone_objective_that_is_listed_as_oil(path):
    lens = '<Instrument><Objective Model="Plan Apo 100x/1.35 Sil" Immersion="Oil"/></Instrument>'
    text = ome("<TiffData/>", 'SizeZ="2" SizeT="1"').replace("<Image>", f"{lens}<Image>")
    tifffile.imwrite(path, numbered(2), description=text, metadata=None)
    assert open_positions(path)[0].metadata["microscope.immersion_index"].value == 1.406
