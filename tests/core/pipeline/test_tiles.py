import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import refocal
from refocal.arrays import container, memory
from refocal.estimation.samples import brightest_window
from refocal.estimation.stage import estimate_model
from refocal.pipeline.plan import Resources, make_plan
from refocal.pipeline.resolve import resolve
from refocal.pipeline.source import sources
from refocal.pipeline.tiles import Cuts, Tiles
from runs import GEOMETRY, KEYS, OPTICS, Echo, Identity, save, spots

ECHO = KEYS | {"operator": Identity(), "solver": Echo()}


@given(*(st.integers(*span) for span in [(1, 200), (0, 20), (0, 12), (1, 3), (0, 60)]))
def test_tiles_cover_an_axis_once_and_stay_clear_of_their_cut_edges(
    length, overlap, steps, pixels, wide
):
    cuts = Cuts(length, overlap, pixels=pixels, voxels=2)
    for _ in range(steps):
        cuts = cuts.finer() or cuts
    cuts = cuts.widened(wide)
    total, owners = np.zeros(2 * length), np.zeros(pixels * length)
    for index in range(cuts.count):
        share, start = cuts.share(index), 2 * cuts.start(index)
        total[start : start + len(share)] += share
        window, owned, _ = cuts.spans(index)
        owners[window][owned] += 1
        assert share.min() >= 0
        assert index == 0 or not share[:overlap].any()
        assert index == cuts.count - 1 or not share[::-1][:overlap].any()
    np.testing.assert_allclose(total, 1, atol=1e-6)
    assert (owners == 1).all()


def test_the_search_misses_no_best_layout():
    whole = Tiles.whole((300, 170), refocal.Tiling((10, 10)))
    fitting = whole.fitting(lambda tiles: np.prod(tiles.shape) <= 6000)
    every = [Tiles(Cuts(300, 10, y), Cuts(170, 10, x)) for y in range(1, 20) for x in range(1, 12)]
    least = min(len(each) * np.prod(each.shape) for each in every if np.prod(each.shape) <= 6000)
    assert min(len(each) * np.prod(each.shape) for each in fitting) == least


def test_tiles_share_one_operator_and_join_where_they_were_cut(caplog):
    image = spots((2, 50, 64)).astype(np.float32)
    image[1, 25] = np.nan
    background = np.random.default_rng(0).random((50, 64))
    Identity.builds.clear()
    restored = refocal.restore(image, memory_gb=0.22, **ECHO | {"background": background})
    ((_, rows, columns),) = Identity.builds
    assert (rows < 50, columns < 64, rows % 2, columns % 4) == (True, True, 0, 0)
    np.testing.assert_allclose(restored, np.nan_to_num(image - background), rtol=1e-5)
    assert "64 NaN" in caplog.text


@pytest.mark.parametrize("memory_gb", [0.22, 4])
def test_a_large_field_takes_the_choice_of_its_brightest_crop_tiled_or_not(memory_gb):
    image = spots((2, 50, 64))
    image[:, 40:46, 2:8] += np.arange(2000, 2036, dtype=np.uint16).reshape(6, 6)
    Identity.builds.clear()
    restored = refocal.restore(image, memory_gb=memory_gb, **ECHO | {"solver": Echo(factor="auto")})
    trial, job = Identity.builds
    assert (trial, job == image.shape) == ((2, 24, 16), memory_gb == 4)
    np.testing.assert_allclose(restored, (image - 10.0) * image.max(), rtol=1e-5)


@pytest.mark.parametrize(
    ("memory_gb", "asked", "planned"),
    [
        (4, (2, 1, 1), (2, 1, 1)),
        (4, (1, 3, 0), (1, 3, 1)),
        (4, (1, 1, 1), (1, 1, 1)),
        (4, (1, 1, 0), (1, 1, 2)),
        (4, (40, 1, 1), (1, 1, 2)),
        (4, (1, 1, 3), (1, 1, 2)),
        (0.6, (1, 1, 2), (1, 1, 1)),
    ],
)
def test_a_given_layout_is_used_if_it_is_possible_and_fits(tmp_path, memory_gb, asked, planned):
    path = save(tmp_path / "cell.tif", spots((3, 1, 2, 50, 64)))
    keys = {"operator": Identity(), "solver": Echo(), "microscope": OPTICS}
    recipe = refocal.load_recipe(keys | {"input": {"path": path, **GEOMETRY}})
    plan = make_plan(resolve(recipe, sources(recipe)[0][0]), Resources(memory_gb, layout=asked))
    assert (plan.tiles.y.count, plan.tiles.x.count, plan.frames) == planned


@pytest.mark.parametrize(("count", "least", "most"), [(2, 96, 96), (3, 37, 95), (6, 36, 36)])
def test_hazy_tiles_overlap_as_far_as_twice_the_work_allows(tmp_path, count, least, most):
    path = save(tmp_path / "cell.tif", np.zeros((2, 800, 800), np.uint16))
    recipe = refocal.load_recipe({"input": {"path": path, **GEOMETRY}, "microscope": OPTICS})
    setup = resolve(recipe, sources(recipe)[0][0])
    plan = make_plan(setup, Resources(4, layout=(count, count, 1)))
    overlap = plan.tiles.x.overlap + plan.tiles.x.extra
    assert least <= overlap <= most
    assert overlap == 36 or plan.voxels_per_frame <= 2 * np.prod(setup.grid.shape)


def test_the_brightest_window_is_the_best_of_all():
    light = np.random.default_rng(0).random((21, 30))
    windows = [np.s_[y : y + 6, x : x + 9] for y in range(0, 16, 3) for x in range(22)]
    assert brightest_window(light, (6, 9), (3, 1)) == max(windows, key=lambda w: light[w].sum())


def test_a_tiled_stack_is_within_two_percent_of_the_whole(tmp_path):
    keys = {
        "input": {"simulate": {"shape": [20, 96, 400], "oversample": 1, "background_counts": 10}},
        "microscope": OPTICS,
        "solver": {"name": "dv-em", "iterations": 20},
        "output": tmp_path / "cell.ome.tif",
    }
    keys["input"] |= {"voxel_um": [0.3, 0.1, 0.1], "background": 10}
    (first,) = refocal.run(keys | {"memory_gb": 1})  # Both do without the compiler.
    whole, _ = refocal.read_volume(first.path)
    (second,) = refocal.run(keys | {"memory_gb": 1.08 * first.record["predicted_memory_gb"]})
    tiled, _ = refocal.read_volume(second.path)
    assert second.record["tiles"] == [1, 2]
    assert refocal.relative_error(tiled, whole) < 0.02
    seam = np.s_[..., 192:208]
    assert tiled[seam].sum() == pytest.approx(whole[seam].sum(), rel=0.02)


def test_small_tiles_do_not_hide_the_cost_of_preparing_whole_frames():
    class Unchanged(refocal.Preprocessor):
        pass

    class Preparing(Identity):
        def preprocessor(self, psf, acquisition):
            return Unchanged(acquisition)

    needed_gb = []
    for operator in (Identity(), Preparing()):
        image = np.broadcast_to(np.uint16(10), (1, 5000, 5000))
        with pytest.raises(refocal.RefocalError, match="smallest tiles") as refusal:
            refocal.restore(image, memory_gb=0.2, **ECHO | {"operator": operator})
        needed_gb.append(float(str(refusal.value).partition("needs ")[2].split()[0]))
    assert needed_gb[1] - needed_gb[0] > 5 * 4 * image.size / 1e9


def test_what_cannot_fit_is_refused_before_its_pixels_are_read():
    image = np.broadcast_to(np.uint16(10), (200, 30_000, 30_000))
    with pytest.raises(refocal.RefocalError, match=r"needs [\d.]+ GB .* allows 1 GB\. Raise"):
        refocal.restore(image, memory_gb=1, **KEYS)


def test_a_frame_too_large_to_hold_is_surveyed_with_its_brightest_planes(tmp_path, monkeypatch):
    image = spots((12, 24, 28))
    image[7, 8:12, 8:12] = 4095
    keys = {"input": {"path": save(tmp_path / "cell.tif", image), "crop": {"z": [1, 9]}}}
    keys["input"] |= {key: KEYS[key] for key in ("voxel_um", "first_focus_um", "z_direction")}
    monkeypatch.setattr("refocal.pipeline.memory.SURVEY_PIXELS", image.size // 4)
    recipe = refocal.load_recipe(keys | {"microscope": OPTICS})
    (channel,) = estimate_model(resolve(recipe, sources(recipe)[0][0]), Resources()).channels
    assert channel.camera.saturation == 4095
    np.testing.assert_array_equal(channel.first_frame.xz, image[1:9].max(axis=1))


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        (
            "0::/batch/job\n",
            {
                "batch/job/memory.max": "max\n",
                "batch/memory.max": "3000\n",
                "batch/memory.stat": "anon_thp 5\nanon 1000\nfile 1900\n",
            },
        ),
        (
            "0::/\n",
            {
                "memory.max": "9000\n",
                "memory.high": "4000\n",
                "memory.stat": "anon 1500\nfile 800\nshmem 500\nshmem_thp 7\n",
            },
        ),
        (
            "5:cpu:/\n4:memory:/docker/unmounted\n",
            {"memory/memory.limit_in_bytes": "2500\n", "memory/memory.stat": "total_rss 500\n"},
        ),
    ],
)
def test_a_containers_limit_bounds_what_is_free(tmp_path, groups, files):
    assert memory.free_bytes(contained(tmp_path, groups, files)) == 2000


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b\n", {"a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, [3]),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, [1]),
        ("3:cpu,cpuacct:/\n", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_a_containers_quota_is_read_as_cores(tmp_path, groups, files, cores):
    assert list(container.cpu_quotas(contained(tmp_path, groups, files))) == cores


def contained(root, groups, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_the_budget_never_exceeds_the_machine_or_the_gpu(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 4e9)
    gpu = refocal.Device("gpu", np)
    gpu.free_bytes = lambda: 1e9
    assert memory.budget_bytes(2) == 2e9
    assert 3e9 < memory.budget_bytes(None) < 3.5e9
    assert memory.budget_bytes(100) < 4.2e9
    assert memory.budget_bytes(100, gpu) < 1e9
