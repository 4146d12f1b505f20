"""What runs in the worker process. It imports neither napari nor Qt."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

import refocal

Watch = Callable[[Any], object]


class _Forwarding(logging.Handler):
    def __init__(self, watch: Watch) -> None:
        super().__init__(logging.WARNING)
        self._watch = watch

    def emit(self, record: logging.LogRecord) -> None:
        self._watch(record.getMessage())


def with_warnings(task: Callable[..., Any], *arguments: Any, watch: Watch) -> Any:
    """Runs a task that takes a `watch`, which also gets each warning as text."""
    log, handler = logging.getLogger("refocal"), _Forwarding(watch)
    log.addHandler(handler)
    try:
        return task(*arguments, watch=watch)
    finally:
        log.removeHandler(handler)


def warm_up(*, watch: Watch) -> None:
    """Loads what a first preview would otherwise wait for, by restoring a few voxels."""
    optics = {"na": 1.2, "immersion_index": 1.5, "sample_index": 1.4, "emission_nm": 520}
    refocal.restore(
        np.random.default_rng(0).poisson(100, (4, 16, 16)),
        microscope={"name": "widefield", "aberrations": "none", **optics},
        voxel_um=(0.3, 0.1, 0.1),
        first_focus_um=0,
        z_direction="into-sample",
        solver={"name": "dv-em", "iterations": 2},
    )


def nominal_scene(recipe: refocal.Recipe, *, watch: Watch) -> refocal.Scene:
    return refocal.nominal_scene(recipe)


def psf(scene: refocal.Scene, channel: int, *, watch: Watch) -> refocal.PsfView:
    return scene.psf(channel)
