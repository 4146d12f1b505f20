import errno
import os

import numpy as np
import pytest

import refocal
from refocal.pipeline import publish
from runs import GEOMETRY, OPTICS, Echo, Identity, names, save, spots

IMAGE = spots((6, 1, 2, 8, 8))


class Failing(Echo):
    """Its keys stay the same whether it fails or not."""

    def steps(self, problem):
        SOLVED.append(problem.frames)
        if FAULTS and len(SOLVED) == 3:
            raise FAULTS.pop()
        return super().steps(problem)


SOLVED, FAULTS = [], []


@pytest.fixture
def keys(tmp_path):
    FAULTS.clear()
    SOLVED.clear()
    return {
        "input": {"path": save(tmp_path / "cell.tif", IMAGE), **GEOMETRY},
        "microscope": OPTICS,
        "operator": Identity(),
        "solver": Failing(factor="auto"),
        "output": tmp_path / "out/cell.ome.tif",
    }


def interrupt(keys):
    FAULTS.append(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        refocal.run(keys)
    assert names(keys["output"].parent) == ["cell.parts"]
    SOLVED.clear()


def finish(keys, image=IMAGE):
    (output,) = refocal.run(keys)
    volume = refocal.open_positions(output.path)[0]
    expected = (image[:, 0] - float(keys["input"]["background"])) * image[:2].max()
    np.testing.assert_allclose([volume.read(t) for t in range(6)], expected)
    assert not (keys["output"].parent / "cell.parts").exists()
    return output.record["jobs_resumed"], len(SOLVED)


def test_the_same_recipe_goes_on_with_the_same_automatic_choice(keys):
    interrupt(keys)
    assert finish(keys) == (2, 1)


def test_a_changed_recipe_starts_again(keys):
    interrupt(keys)
    keys["input"]["background"] = 9
    assert finish(keys) == (0, 3)


def test_a_changed_input_starts_again_even_with_its_old_size_and_date(keys):
    interrupt(keys)
    path = keys["input"]["path"]
    before = path.stat()
    save(path, IMAGE + 1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size
    assert finish(keys, IMAGE + 1) == (0, 3)


def test_a_damaged_part_is_made_again(keys):
    interrupt(keys)
    part = max(keys["output"].parent.rglob("*.part"))
    part.write_bytes(part.read_bytes()[:100])
    assert finish(keys) == (1, 2)


def test_more_free_memory_does_not_change_the_jobs_of_a_resumed_run(keys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("refocal.pipeline.plan.budget_bytes", lambda *_: 0.155e9)
        interrupt(keys)
    (output,) = refocal.run(keys)
    assert (output.record["jobs_resumed"], output.record["jobs"]) == (2, 6)


def test_a_full_disk_leaves_the_parts_and_nothing_that_looks_finished(keys, monkeypatch):
    def no_room(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(publish, "draw_panels", no_room)
        with pytest.raises(refocal.RefocalError, match="No space left"):
            refocal.run(keys)
    assert not list(keys["output"].parent.rglob("*.tif"))
    SOLVED.clear()
    assert finish(keys) == (3, 0)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (RuntimeError("cudaErrorLaunchFailure"), "device .* RuntimeError: cudaErrorLaunchFailure"),
        (MemoryError(), "Lower memory_gb"),
    ],
)
def test_a_device_error_is_named_and_spares_the_earlier_result(keys, fault, said):
    (output,) = refocal.run(keys)
    earlier = output.path.read_bytes(), output.record_path.read_bytes()
    SOLVED.clear()
    FAULTS.append(fault)
    with pytest.raises(refocal.RefocalError, match=said):
        refocal.run(keys)
    assert (output.path.read_bytes(), output.record_path.read_bytes()) == earlier
