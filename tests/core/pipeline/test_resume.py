import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import refocal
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


def test_a_mistyped_recipe_spares_the_parts(keys):
    interrupt(keys)
    with pytest.raises(refocal.RefocalError, match="immersion_index"):
        refocal.run(keys, ["microscope.na=1.6"])
    assert finish(keys) == (2, 1)


@pytest.mark.parametrize("background", [10, 9])
def test_a_second_run_on_one_output_waits_for_the_first(keys, caplog, background):
    later = keys | {"input": keys["input"] | {"background": background}}

    class Meeting(Failing):
        def steps(self, problem):
            if len(SOLVED) == 1:
                second.append(pool.submit(finish, later))
                while "Waiting for the run" not in caplog.text:
                    assert not wait(second, 0.01).done
                    assert time.monotonic() < deadline
            return super().steps(problem)

    second, deadline = [], time.monotonic() + 60
    with ThreadPoolExecutor() as pool:
        (first,) = refocal.run(keys | {"solver": Meeting(factor="auto")})
    assert (first.record["jobs"], second[0].result()) == (3, (0, 6))
    assert len(names(keys["output"].parent)) == 3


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


@pytest.mark.parametrize(
    ("writer", "resumed"),
    [
        ("pipeline.parts.asdict", 0),
        ("outputs.publish.draw_panels", 3),
        ("outputs.publish.write_image", 3),
        ("outputs.publish.dump_recipe", 3),
    ],
)
def test_a_full_disk_leaves_the_parts_and_the_earlier_result(keys, monkeypatch, writer, resumed):
    (output,) = refocal.run(keys)
    earlier = output.path.read_bytes(), output.record_path.read_bytes()

    def no_room(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(f"refocal.{writer}", no_room)
        with pytest.raises(
            refocal.RefocalError, match=r"out.cell.ome.tif: .*No space.* same command"
        ):
            refocal.run(keys)
    assert list(keys["output"].parent.rglob("*.tif")) == [output.path]
    assert (output.path.read_bytes(), output.record_path.read_bytes()) == earlier
    SOLVED.clear()
    assert finish(keys) == (resumed, 3 - resumed)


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
