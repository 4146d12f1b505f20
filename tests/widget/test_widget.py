"""The real widget in a real viewer, from file to result."""

import dask.array
import numpy as np
import psutil
import pytest
import tifffile

import light_sheets
import refocal
from runs import OPTICS, save, spots

OME = """<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">
<Instrument ID="Instrument:0"><Objective ID="Objective:0" LensNA="1.4" Immersion="Oil"/>
</Instrument>
<Image ID="Image:0"><InstrumentRef ID="Instrument:0"/><ObjectiveSettings ID="Objective:0"/>
<Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="28" SizeY="24" SizeZ="6" SizeC="2"
 SizeT="1" PhysicalSizeX="0.1" PhysicalSizeY="0.1" PhysicalSizeZ="0.3">
<Channel ID="Channel:0" Name="GFP" AcquisitionMode="WideField" EmissionWavelength="520"/>
<Channel ID="Channel:1" Name="Cy5" AcquisitionMode="WideField" EmissionWavelength="670"/>
<TiffData/></Pixels></Image></OME>"""
QUICK = {
    "input.first_focus_um": 1,
    "input.z_direction": "into-sample",
    "solver.name": "dv-em",
    "solver.iterations": 4,
}
TYPED_OPTICS = {f"microscope.{key}": value for key, value in OPTICS.items()}


def vendor_file(folder, name="cell", seed=0):
    image, path = spots((2, 6, 24, 28), seed), folder / f"{name}.ome.tif"
    image[:, 2:5, 11:14, 16:19] += 2000
    image[:, 3, 12, 17] += 1000
    tifffile.imwrite(path, image, description=OME, metadata=None, photometric="minisblack")
    return path, image


def brightest_um(layer):
    data = np.asarray(layer.data)
    return np.array(layer.data_to_world(np.unravel_index(data.argmax(), data.shape)))


def test_the_form_asks_for_what_the_file_lacks_and_shows_mistakes(user, tmp_path):
    path, image = vendor_file(tmp_path)
    green, red = user.drop(path)
    assert (green.name, red.name) == ("cell: GFP", "cell: Cy5")
    assert not isinstance(red.data, np.ndarray)
    np.testing.assert_array_equal(red.data, image[1])
    np.testing.assert_allclose(red.scale, (0.3, 0.1, 0.1))

    assert user.asked == ["microscope.sample_index"]
    wavelength = user.widget.form.rows["channels.1.microscope.emission_nm"]
    assert wavelength.editor.text() == "670"
    assert "OME" in wavelength.note.text()
    assert not user.mistakes
    user.click("Preview")
    assert user.mistakes == {"microscope.sample_index": "This is needed."}

    user.type({"microscope.sample_index": "water", "channels.1.microscope.emission_nm": 0.67})
    user.click("Run")
    assert list(user.mistakes) == ["channels.1.microscope.emission_nm"]
    assert "micrometres" in wavelength.mistake.text()
    assert not (tmp_path / "restored").exists()

    user.type({"output": "own.tif", "output_dtype": "uint16"})
    user.viewer.add_image(image[0], scale=(3, 1, 1))  # A ratio, and no size.
    user.until(lambda: user.widget.source.path is None)
    assert user.widget.form.typed == {"output_dtype": "uint16"}
    user.type({"microscope.name": "widefield"})
    user.until(lambda: "input.voxel_um.0" in user.asked)


def test_a_file_is_previewed_restored_and_repeated(user, tmp_path):
    path, _ = vendor_file(tmp_path)
    green, _ = user.drop(path)
    aberrations = "{zernike: {5: 0.05}}"
    user.type({"microscope.sample_index": "water", "microscope.aberrations": aberrations} | QUICK)
    user.click("Draw box")
    user.layer("preview box").add_rectangles([[(3.5, 7.5), (19.5, 27.5)]])
    user.click("Preview")
    preview = user.layer("preview: GFP")
    assert preview.data.shape == (6, 16, 20)
    np.testing.assert_allclose(preview.data_to_world((2, 0, 0)), green.data_to_world((2, 4, 8)))
    user.type({"solver.iterations": 5})
    assert user.widget.runs.status.text() == "The form has changed since this preview."

    user.type({"solver.iterations": 4})
    user.click("Run")
    restored = user.layer("restored: GFP")
    assert not preview.visible
    assert restored.scale[0] < 0.28  # The true depth in water, which the input now has too.
    np.testing.assert_allclose(restored.extent.world, green.extent.world, atol=1e-6)
    assert np.linalg.norm(brightest_um(restored) - brightest_um(green)) < 0.35
    assert 0.2 < restored.contrast_limits[1] / np.asarray(restored.data).max() <= 1

    user.viewer.layers.selection.active = restored
    for title in "Residual", "Wavefront", "PSF":
        user.click(title)
    assert user.layer("residual: GFP").data.shape == (6, 24, 28)
    assert np.nanstd(user.layer("wavefront: GFP").data) == pytest.approx(0.05, rel=0.02)
    assert user.layer("PSF: GFP").data.ndim == 3

    typed = user.widget.form.typed
    user.widget.save_recipe(tmp_path / "cell.yaml")
    user.widget.save_recipe(tmp_path / "cell")
    assert "cell.yaml exists" in user.mistakes[""]
    [output] = refocal.run(tmp_path / "cell.yaml", [f"output={tmp_path / 'again.ome.tif'}"])
    np.testing.assert_allclose(tifffile.imread(output.path)[0], restored.data, rtol=1e-3, atol=1e-2)
    user.widget.form.fill({})
    user.widget.load_recipe(tmp_path / "cell.yaml")
    assert user.widget.form.typed.keys() == typed.keys()
    user.widget.load_recipe(output.record_path)
    assert not user.mistakes
    assert user.widget.form.typed["solver.iterations"] == "4"


def test_a_folder_is_restored_past_a_damaged_file(user, tmp_path):
    user.drop(vendor_file(tmp_path)[0])
    folder = tmp_path / "day [1]"
    folder.mkdir()
    vendor_file(folder, "a", seed=1)
    (folder / "b.tif").write_text("no image")
    vendor_file(folder, "c", seed=2)
    user.type({"microscope.sample_index": "water", "microscope.aberrations": "none"} | QUICK)
    user.widget.run_on_folder(folder)
    user.until(lambda: not user.widget.runs.is_busy)
    assert sorted(each.name for each in folder.glob("restored/*.tif")) == ["a.ome.tif", "c.ome.tif"]
    assert "b.tif" in user.mistakes[""]


def test_a_strangers_solver_is_cancelled_and_a_plain_layer_is_then_restored(user, tmp_path):
    series = spots((2, 6, 24, 28))
    layer = user.viewer.add_image(series, scale=(1, 0.3, 0.1, 0.1), translate=(0, 0, 5, 7))
    output = {"output": tmp_path / "out" / "layer.ome.tif"}
    user.type(TYPED_OPTICS | QUICK | output | {"solver.name": "patient"})
    user.type({"solver.pause_s": 0.1, "solver.mood": "bored", "solver.iterations": 1000})
    rows = user.widget.form.rows
    assert rows["solver.mood"].field.choices == ("calm", "bored")
    assert "solver.pause_s" in user.asked
    assert rows["input.voxel_um.0"].note.text() == "From the layer's scale."

    user.click("Run", waits=False)
    user.until(lambda: user.layer("restored so far") and user.widget.runs.bar.value() > 0)
    user.click("Cancel", waits=False)
    assert not user.widget.runs.is_busy

    user.type({"solver.name": "dv-em", "solver.iterations": 4, "output": ""})
    user.click("Run")
    user.until(lambda: not (tmp_path / "out").exists())
    restored = user.layer("restored (")
    keys = {"first_focus_um": 1, "z_direction": "into-sample", "voxel_um": (0.3, 0.1, 0.1)}
    solver = {"name": "dv-em", "iterations": 4}
    expected = refocal.restore(series[:, None], microscope=OPTICS, solver=solver, **keys).volume
    np.testing.assert_allclose(restored.data, expected[:, 0], rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(restored.extent.world, layer.extent.world, atol=1e-6)

    user.widget.save_recipe(tmp_path / "layer.yaml")
    user.until((tmp_path / "layer.yaml").exists)
    [again] = refocal.run(tmp_path / "layer.yaml")
    np.testing.assert_allclose(tifffile.imread(again.path), expected[:, 0], rtol=1e-3, atol=1e-2)


def test_a_turned_layer_keeps_its_place_and_its_labels_through_several_runs(user, tmp_path):
    image, output = spots(), tmp_path / "out.ome.tif"
    placed = {"scale": (300, 100, 100), "translate": (0, 5000, 7000), "units": ["nm"] * 3}
    placed |= {"rotate": 30, "affine": [[1, 0, 2000], [0, 1, 0], [0, 0, 1]]}
    labels = user.viewer.add_labels(np.zeros(image.shape, np.uint8), **placed)
    layer = user.viewer.add_image(dask.array.from_array(image), **placed)
    corner_um = np.divide(layer.data_to_world((0, 23, 27)), 1000)
    user.type(TYPED_OPTICS | QUICK | {"output": output})
    for data in image, image.copy():  # The same pixels may replace their own result.
        user.click("Run")
        assert not user.mistakes
        layer.data = data
    restored = user.layer("restored (")
    np.testing.assert_allclose(layer.data_to_world((0, 23, 27)), corner_um, atol=1e-6)
    for each in restored, labels:
        np.testing.assert_allclose(each.data_to_world((5, 9, 8)), layer.data_to_world((5, 9, 8)))
    assert user.widget.form.rows["input.voxel_um.0"].editor.text() == "0.3"

    first, layer.data = output.read_bytes(), 2 * image
    user.click("Run")
    assert "move that file away" in user.mistakes["output"]
    assert output.read_bytes() == first
    with pytest.raises(refocal.RefocalError, match="Cancelled"):
        user.widget.source.write(tmp_path / "copy.tif", is_cancelled=lambda: True)
    assert not (tmp_path / "copy.tif").exists()


def test_a_hyperstack_from_another_reader_keeps_its_channels_and_its_values(user, tmp_path):
    path, image = tmp_path / "cell.tif", spots((2, 6, 24, 28))
    about = {"axes": "ZCYX", "spacing": 0.3, "unit": "um"}
    tifffile.imwrite(path, image.swapaxes(0, 1), imagej=True, resolution=(10, 10), metadata=about)
    user.drop(path, "napari")
    optics = {key: value for key, value in TYPED_OPTICS.items() if "emission" not in key}
    optics |= {f"channels.{c}.microscope.emission_nm": 530 for c in (0, 1)}
    user.type(optics | QUICK | {"output_dtype": "uint16"})
    user.click("Run")
    counts = tifffile.imread(tmp_path / "restored" / "cell.ome.tif")
    assert (counts.shape, counts.dtype) == (image.shape, np.uint16)
    scale = refocal.load_recipe(tmp_path / "restored" / "cell.run.yaml").record["counts_per_unit"]
    second = user.layer("restored: channel 1")
    assert (scale > 1, second.translate[1]) == (True, 1)
    np.testing.assert_allclose(second.data[:, 0], counts[1] / scale)


def test_a_light_field_shows_its_lenslets(user, tmp_path):
    pitch, turn, centre = 9.3, np.radians(2), np.array([50.2, 61.7])
    basis = pitch * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    lenslets = (np.indices((110, 120)).T - centre) @ np.linalg.inv(basis).T
    discs = np.linalg.norm(lenslets - np.rint(lenslets), axis=-1).T < 0.45
    [frame] = user.drop(save(tmp_path / "frame.tif", (20 + 500 * discs).astype(np.uint16)))
    keys = {"name": "light-field", "magnification": 20, "na": 0.5, "emission_nm": 525}
    keys |= {"immersion_index": "water", "sample_index": "water", "lenslet_pitch_um": 125}
    user.type({f"microscope.{k}": v for k, v in (keys | {"lenslet_focal_length_um": 2500}).items()})
    user.type({"operator.z_um": "[0, 5]"})
    user.until(lambda: user.layer("lenslets"))

    grid = user.layer("lenslets")
    starts = np.array([frame.world_to_data(grid.data_to_world(line[0])) for line in grid.data])
    corners = (starts - centre) @ np.linalg.inv(basis).T
    np.testing.assert_allclose(corners % 1, 0.5, atol=0.03)
    np.testing.assert_allclose(frame.scale, 125 / 20 / pitch, rtol=0.005)


def test_a_skewed_scan_is_shown_deskewed_under_its_result(user, tmp_path):
    skew, shape = {"angle_deg": 31.5, "along": "x"}, (12, 20, 24)
    emitters = light_sheets.beads(1, shape, skew)
    image = light_sheets.noisy(light_sheets.scanned(emitters, shape, skew))
    user.viewer.add_image(image, scale=light_sheets.VOXEL_UM)
    user.type({f"microscope.{key}": value for key, value in light_sheets.SHEET.items()})
    user.type({"microscope.aberrations": "none", "input.skew": "{angle_deg: 31.5, along: x}"})
    user.type({"solver.name": "dv-em", "solver.iterations": 10})
    user.click("Preview")
    for name in "deskewed", "preview":
        np.testing.assert_allclose(brightest_um(user.layer(name)), emitters[0, :3], atol=0.2)


def test_closing_the_dock_ends_its_process(user):
    workers = [each for each in psutil.Process().children() if "serve()" in str(each.cmdline())]
    assert workers
    user.viewer.window.remove_dock_widget(user.widget)
    user.until(lambda: not any(each.is_running() for each in workers))
