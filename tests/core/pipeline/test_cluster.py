"""With real processes."""

import os
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np
import psutil
import pytest

import refocal
from refocal.cli import main
from refocal.pipeline import workers
from refocal.pipeline.plan import make_plan
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import Source
from runs import GEOMETRY, KEYS, OPTICS, assert_same, names, recipe, record, result, save, spots

distributed = pytest.importorskip("distributed")

SERIES = spots((12, 1, 6, 24, 28))
SOLVER = {"name": "dv-em", "iterations": 20}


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


def test_local_workers_open_no_socket_and_survive_a_death(tmp_path, expected):
    save(tmp_path / "cell.tif", SERIES)
    with start(recipe(tmp_path, solver=SOLVER, cluster={"workers": 2})) as run:
        wait_for_a_part(run, tmp_path)
        run.suspend()
        children = run.children(recursive=True)
        sockets = [one for each in [run, *children] for one in each.net_connections()]
        children[0].kill()
        run.resume()
        assert run.wait() == 0
    assert len(children) == 2
    assert sockets == []
    assert_same(result(tmp_path), expected)
    assert len(names(tmp_path / "out")) == 3


def test_local_workers_end_with_a_run_that_is_killed(tmp_path):
    save(tmp_path / "cell.tif", SERIES)
    with start(recipe(tmp_path, solver=SOLVER, cluster={"workers": 2})) as run:
        wait_for_a_part(run, tmp_path)
        children = run.children()
        run.kill()
    deadline = time.monotonic() + 60
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)
    assert len(children) == 2


def test_a_task_that_fails_or_ends_its_workers_is_reported():
    with workers.workers_for(refocal.load_recipe({"cluster": {"workers": 1}})) as pool:
        with pytest.raises(ZeroDivisionError):
            pool.result(pool.submit(divmod, 1, 0))
        with pytest.raises(refocal.RefocalError, match="exit code 9"):
            pool.result(pool.submit(os._exit, 9))
        assert pool.result(pool.submit(print, "not for the pipe")) is None


@pytest.fixture
def scheduler():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with distributed.LocalCluster(n_workers=2, processes=False, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("is_local", [True, False])
def test_a_job_has_the_clusters_threads_wherever_it_asks_for_the_cpu(request, is_local):
    where = {"workers": 1} if is_local else {"scheduler": request.getfixturevalue("scheduler")}
    loaded = refocal.load_recipe(
        {"input": GEOMETRY, "microscope": OPTICS, "cluster": where | {"threads": 3}}
    )
    with workers.workers_for(loaded) as pool:
        plan = make_plan(resolve(loaded, Source(Path("image"), image=spots())), pool.resources)
        assert pool.result(pool.submit(lambda _: refocal.cpu().threads, pool.share(plan))) == 3


def test_a_worker_of_another_version_is_refused(tmp_path, scheduler, monkeypatch, capsys):
    def version(package):
        is_ours = threading.current_thread() is threading.main_thread()
        return metadata.version(package) if is_ours else "0.0.1"

    save(tmp_path / "cell.tif", spots())
    monkeypatch.setattr(workers, "version", version)
    assert main(["run", recipe(tmp_path, cluster={"scheduler": scheduler})]) == 2
    assert "a worker has refocal 0.0.1" in capsys.readouterr().err
    with pytest.raises(refocal.RefocalError, match=r"and this run has numpy 0\.1"):
        workers._on_dask_worker({"numpy": "0.1"}, print)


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


@pytest.mark.parametrize(("channels", "background"), [(1, 10), (2, "haze.tif")])
def test_a_tiled_run_keeps_to_its_memory_and_predicts_it(tmp_path, channels, background):
    save(tmp_path / "cell.tif", np.tile(spots((24, 64, 64)), (channels, 1, 8, 8)))
    save(tmp_path / "haze.tif", np.full((24, 512, 512), 10, np.float32))
    keys = {"input": {"background": background}, "solver": {"name": "dv-em", "iterations": 2}}
    with start(recipe(tmp_path, memory_gb=0.33, **keys)) as run:
        assert run.wait() == 0
    section = record(tmp_path)["record"]
    assert section["jobs"] > channels
    assert section["peak_memory_gb"] < 0.33
    assert section["predicted_memory_gb"] == pytest.approx(section["peak_memory_gb"], rel=0.25)


def test_many_threads_keep_to_the_memory_too(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "256")  # As glibc has it on 32 cores.
    save(tmp_path / "cell.tif", np.tile(spots((40, 64, 64)), (1, 6, 6)))
    keys = {"cluster": {"workers": 1, "threads": 32}, "solver": {"name": "dv-em", "iterations": 2}}
    with start(recipe(tmp_path, memory_gb=0.7, **keys)) as run:
        assert run.wait() == 0
    assert record(tmp_path)["record"]["peak_memory_gb"] < 0.7


def test_a_running_scheduler_takes_a_batch_with_a_bad_file(tmp_path, scheduler, capsys):
    for seed in range(3):
        save(tmp_path / f"{seed}.tif", spots((1 + seed // 2, 6, 24, 28), seed))
    keys = {"cluster": {"scheduler": scheduler}, "output": "out"}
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
