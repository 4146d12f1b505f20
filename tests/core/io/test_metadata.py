"""What a file settles about the optics, and what is asked for instead."""

import numpy as np
import pytest
import tifffile

from refocal import open_positions
from refocal.cli import main
from runs import OPTICS, recipe, record, save, spots

SIZES = {"PhysicalSizeZ": 0.3, "PhysicalSizeY": 0.1, "PhysicalSizeX": 0.1}


def without(key):
    return {name: value for name, value in OPTICS.items() if name != key}


@pytest.mark.parametrize(
    "z_um",
    [
        [0, 0.3, 0.3, 0.6, 0.9, 1.2],
        [0, 0, 0.3, 0.3, 0.6, 0.6],
        [0, 0.6, 1.2, 0.3, 0.9, 1.5],
        [0, 0.3, 0.6, 0, 0.3, 0.6],
        [9, 8.7, 8.1, 8.4, 7.8, 7.5],
    ],
)
@pytest.mark.parametrize("given", [None, [0.3, 0.1, 0.1]])
def test_repeated_or_unordered_planes_are_refused(tmp_path, capsys, z_um, given):
    save(tmp_path / "cell.tif", spots(), Plane={"PositionZ": z_um}, **SIZES)
    path = recipe(tmp_path, input={"voxel_um": given})
    assert main(["run", path]) == 2
    assert "repeated or out of order" in capsys.readouterr().err
    assert not (tmp_path / "out/cell.ome.tif").exists()
    assert main(["check", path, "--set", "input.even_steps=true"]) == 0


@pytest.mark.parametrize("z_um", [[7] * 6, [7, 7.02, 6.99, 7, 7.01, 7]])
def test_a_drive_that_stood_still_is_not_the_focus(tmp_path, z_um):
    (stack,) = open_positions(save(tmp_path / "a.tif", spots(), Plane={"PositionZ": z_um}, **SIZES))
    assert stack.voxel_um[0] == 0.3
    assert "input.travel_um" not in stack.metadata


@pytest.mark.parametrize("apart", [0.15, 0.6])
def test_a_step_that_contradicts_the_positions_is_asked_for(tmp_path, capsys, apart):
    save(
        tmp_path / "cell.tif", spots(), Plane={"PositionZ": [apart * z for z in range(6)]}, **SIZES
    )
    assert main(["check", recipe(tmp_path, input={"voxel_um": None})]) == 2
    message = capsys.readouterr().err
    assert "input.voxel_um" in message
    assert f"{apart} um apart" in message
    assert main(["check", recipe(tmp_path, input={"voxel_um": [apart, None, None]})]) == 0


def with_objective(path, model, immersion, index=None):
    comment = tifffile.tiffcomment(save(path, spots()))
    lens = f'<Objective ID="Objective:0" Model="{model}" Immersion="{immersion}"/>'
    stated = f' RefractiveIndex="{index}"' if index else ""
    comment = comment.replace(
        "<Image ", f'<Instrument ID="Instrument:0">{lens}</Instrument><Image '
    )
    comment = comment.replace("<Pixels ", f'<ObjectiveSettings ID="Objective:0"{stated}/><Pixels ')
    tifffile.tiffcomment(path, comment)
    return open_positions(path)[0].metadata["microscope.immersion_index"].value


@pytest.mark.parametrize(
    ("model", "immersion", "index", "expected"),
    [
        ("UPlanSApo 60x/1.30 Sil", "Oil", None, 1.406),
        ("Plan Apo 100xSil", "Oil", None, 1.406),
        ("SR_HP_Plan_Apo_100x_Sil", "Oil", None, 1.406),
        ("UPLSAPO60XS2", "Oil", None, 1.406),
        ("40x/1.25 Silicone Oil", "Other", None, 1.406),
        ("60x/1.30 Sil", "Oil", 1.404, 1.404),
        ("60x/1.42 Oil", "Oil", 1.515, 1.515),
        ("Basil 60x", "Oil", None, 1.518),
        ("25x/0.8 Oil Glyc W", "Water", None, 1.333),
    ],
)
def test_the_immersion(tmp_path, model, immersion, index, expected):
    assert with_objective(tmp_path / "a.tif", model, immersion, index) == expected


@pytest.mark.parametrize(("model", "index"), [("60x/1.30 Sil", 1.518), ("60x/1.20 Water", None)])
def test_an_immersion_that_contradicts_the_objective_is_asked_for(tmp_path, capsys, model, index):
    assert with_objective(tmp_path / "cell.tif", model, "Oil", index) is None
    assert main(["check", recipe(tmp_path, microscope=without("immersion_index"))]) == 2
    message = capsys.readouterr().err
    assert "microscope.immersion_index" in message
    assert model in message
    assert main(["check", recipe(tmp_path)]) == 0


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("STED", "STED"),
        ("SPIM", "light sheet"),
        ("StructuredIllumination", "SIM"),
        ("TotalInternalReflection", "TIRF"),
        ("SweptFieldConfocal", "swept-field"),
    ],
)
def test_a_microscope_without_a_model_is_named_and_left_to_the_recipe(
    tmp_path, capsys, mode, words
):
    path = save(tmp_path / "cell.tif", spots()[np.newaxis], Channel={"AcquisitionMode": [mode]})
    assert main(["init", path]) == 0
    printed = capsys.readouterr()
    assert words in printed.out
    assert "microscope.name" in printed.err
    assert main(["run", recipe(tmp_path, microscope=without("name"))]) == 2
    assert words in capsys.readouterr().err
    assert main(["run", recipe(tmp_path)]) == 0
    assert words in " ".join(record(tmp_path)["record"]["notes"])
