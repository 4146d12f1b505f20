"""What a viewer is given: previews, snapshots, and a process that reports."""

import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import refocal
from refocal.apps.watching import watcher
from refocal.arrays import cpu
from runs import recipe, record, result, save, spots


def of_kind(news, kind):
    return [each for each in news if getattr(each, "kind", type(each)) == kind]


def test_a_run_shows_its_estimate_and_residual(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "MOST_VOXELS", 6 * 12 * 14)
    save(tmp_path / "cell.tif", spots())
    news = []
    [output] = refocal.run(recipe(tmp_path, input={"crop": {"x": [4, 28]}}), watch=news.append)
    scene, last = news[0], of_kind(news, "estimate")[-1]
    assert news[-1] == output
    assert [each.share for each in of_kind(news, refocal.Headway)] == [1 / 3, 2 / 3, 1, 1]
    np.testing.assert_allclose(scene.from_input @ (2, 3, 9, 1), (2, 3, 5, 1), atol=1e-9)
    np.testing.assert_array_equal(last.values, result(tmp_path)[:, ::2, ::2])
    np.testing.assert_allclose(last.to_result, np.diag([1, 2, 2, 1]), atol=1e-9)
    [residual] = of_kind(news, "residual")
    assert residual.values.shape == last.values.shape
    assert residual.values.std() > 1  # Three iterations explain little.


def test_a_preview_is_nominal_and_then_chooses_as_the_whole_run(tmp_path):
    save(tmp_path / "cell.tif", spots())
    solver = {"name": "map", "iterations": 3, "deflate": False}
    path, news = recipe(tmp_path, input={"background": "auto"}, solver=solver), []
    refocal.preview(refocal.load_recipe(path), {"y": (4, 20), "x": (20, 99)}, watch=news.append)
    assert not (tmp_path / "out").exists()
    nominal, chosen = of_kind(news, refocal.Scene)
    assert nominal.shape == chosen.shape == (6, 16, 8)
    assert "solver.weight" not in nominal.estimated
    refocal.run(path)
    assert chosen.estimated == record(tmp_path)["record"]["estimated"]
    assert "solver.weight" in chosen.estimated


def test_a_previews_first_pass_does_not_wait_for_the_compiler(tmp_path, monkeypatch):
    save(tmp_path / "cell.tif", spots())
    path, news = recipe(tmp_path), []
    monkeypatch.setattr(cpu, "COMPILED_VALUES", 1)
    monkeypatch.setattr(cpu, "_CompilingCpu", lambda device: news.append("compiled") or device)
    refocal.preview(refocal.load_recipe(path), {}, watch=news.append)
    refocal.run(path)
    kinds = [each if isinstance(each, str) else getattr(each, "kind", None) for each in news]
    assert kinds.index("residual") < kinds.index("compiled")


def test_a_worker_reports_and_tidies_up_when_interrupted(tmp_path):
    def task(path, *, watch):
        try:
            watch("begun")
            while True:
                time.sleep(0.01)
        finally:
            path.write_text("tidied")

    process = refocal.WorkerProcess()
    with pytest.raises(refocal.WorkerDiedError):
        interrupt = threading.Thread(target=process.interrupt)
        process.call(task, tmp_path / "note", watch=lambda _: interrupt.start())
    assert (tmp_path / "note").read_text() == "tidied"


def test_the_command_and_its_plugins_import_no_viewer():
    program = (
        "import sys, refocal.cli.app, refocal; refocal.installed_components(refocal.Solver);"
        "print([name for name in sys.modules if 'napari' in name or 'qt' in name.lower()])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
