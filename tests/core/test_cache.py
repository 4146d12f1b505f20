import os

import numpy as np
import pytest

import refocal
from refocal.arrays import cache


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:300], bytes.swapcase])
def test_a_result_is_kept_and_a_damaged_one_is_made_again(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path))
    calls = []

    def fetch():
        found = refocal.cached("test", 1, lambda: calls.append(1) or {"values": np.arange(500)})
        np.testing.assert_array_equal(found["values"], np.arange(500))

    fetch()
    fetch()
    assert len(calls) == 1
    [path] = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    fetch()
    fetch()
    assert len(calls) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path / "file"))
    assert refocal.cached("test", 1, lambda: {"values": np.ones(2)})["values"].sum() == 2


def test_a_full_cache_drops_what_was_used_least_lately_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("REFOCAL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    (tmp_path / "mine.npz").write_bytes(bytes(50_000))
    (tmp_path / f"new-{'0' * 32}.draft").touch()
    for kind in "abac":
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 100_000))
        refocal.cached(kind, 1, lambda: {"values": np.zeros(10_000, np.uint8)})
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == ["a", "c", "mine.npz"]
