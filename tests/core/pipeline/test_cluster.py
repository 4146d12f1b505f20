"""With real processes."""

import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import refocal
from refocal.cli import main
from refocal.pipeline import workers
from runs import KEYS, assert_same, names, recipe, record, result, save, spots

distributed = pytest.importorskip("distributed")

SERIES = spots((12, 1, 6, 24, 28))
SOLVER = {"iterations": 20}


def start(path):
    command = [sys.executable, "-c", "import sys, refocal.cli; sys.exit(refocal.cli.main())"]
    return psutil.Popen([*command, "run", path], stdout=subprocess.DEVNULL)


def wait_for_a_part(run, folder):
    deadline = time.monotonic() + 300
    while not list(folder.glob("out/cell.parts/*/*.part")):
        assert run.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def expected():
    return refocal.restore(SERIES, **KEYS | {"solver": SOLVER}).volume[:, 0]


def test_local_workers_listen_on_loopback_only_and_survive_a_death(tmp_path, expected):
    save(tmp_path / "cell.tif", SERIES)
    with start(recipe(tmp_path, solver=SOLVER, cluster={"workers": 2})) as run:
        wait_for_a_part(run, tmp_path)
        run.suspend()
        family = [run, *run.children()]
        sockets = {process: process.net_connections() for process in family}
        busy = [process for process in family[1:] if sockets[process]]
        busy[0].kill()
        run.resume()
        assert run.wait() == 0
    listening = [one for own in sockets.values() for one in own if one.status == "LISTEN"]
    assert len(busy) == 2
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}
    assert_same(result(tmp_path), expected)
    assert len(names(tmp_path / "out")) == 3


def test_a_killed_run_leaves_nothing_finished_and_resumes(tmp_path, expected):
    save(tmp_path / "cell.tif", SERIES)
    path = recipe(tmp_path, solver=SOLVER)
    with start(path) as run:
        wait_for_a_part(run, tmp_path)
        run.kill()
    assert names(tmp_path / "out") == ["cell.parts"]
    assert main(["run", path]) == 0
    assert record(tmp_path)["record"]["jobs_resumed"] > 0
    assert_same(result(tmp_path), expected)


@pytest.mark.parametrize(("channels", "background"), [(1, 10), (3, "haze.tif")])
def test_a_tiled_run_keeps_to_its_memory_and_predicts_it(tmp_path, channels, background):
    save(tmp_path / "cell.tif", np.tile(spots((24, 64, 64)), (channels, 1, 8, 8)))
    save(tmp_path / "haze.tif", np.full((24, 512, 512), 10, np.float32))
    keys = {"input": {"background": background}, "solver": {"iterations": 2}}
    with start(recipe(tmp_path, memory_gb=0.33, **keys)) as run:
        assert run.wait() == 0
    section = record(tmp_path)["record"]
    assert section["jobs"] > channels
    assert section["peak_memory_gb"] < 0.33
    assert section["predicted_memory_gb"] == pytest.approx(section["peak_memory_gb"], rel=0.25)


def test_a_running_scheduler_takes_a_batch_with_a_bad_file(tmp_path, capsys):
    for seed in range(3):
        save(tmp_path / f"{seed}.tif", spots((1 + seed // 2, 6, 24, 28), seed))
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster:
        keys = {"cluster": {"scheduler": cluster.scheduler_address}, "output": "out"}
        path = recipe(tmp_path, "*.tif", input={"crop": {"z": [0, 6]}}, **keys)
        save(tmp_path / "1.tif", spots((4, 24, 28)))
        assert main(["run", path]) == 2
    assert "1.tif: input.crop.z" in capsys.readouterr().err
    assert_same(result(tmp_path, "2"), refocal.restore(spots((2, 6, 24, 28), 2), **KEYS))
    assert (tmp_path / "out/0.ome.tif").exists()


def test_a_scheduler_that_does_not_answer_is_named(tmp_path, monkeypatch, capsys):
    save(tmp_path / "cell.tif", spots())
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert main(["run", recipe(tmp_path, cluster={"scheduler": address})]) == 2
    assert f"no Dask scheduler answers at {address}" in capsys.readouterr().err
