"""Temporary files: the pixels of a layer that has no file, and results that have no place."""

import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import dask.array

from refocal import Recipe
from refocal_napari.inputs import Input
from refocal_napari.worker import Before

_COPIED: dict[Path, object] = {}
"""What each copy holds, if that is a Dask array, whose name changes with its values."""


def with_file(source: Input, recipe: Recipe) -> tuple[Recipe, Before]:
    """The recipe with a file to read, and what writes that file if only the layer has pixels."""
    if source.path:
        return recipe, lambda _: None
    # Unlike an OME-TIFF it has no UUID, so a later run knows the same pixels for the same input.
    path, layer = folder_of(source) / "layer.tif", source.layers[0]
    data = layer.data[0] if layer.multiscale else layer.data
    contents = (data.name, source.axes) if isinstance(data, dask.array.Array) else None

    def copy(is_cancelled: Callable[[], bool]) -> None:
        if contents is None or _COPIED.get(path) != contents:
            source.write(path, is_cancelled)
            _COPIED[path] = contents

    return recipe.but(input=recipe.input.but(path=path)), copy


def folder_of(source: Input) -> Path:
    return Path(_temporary_folder().name, f"{hash(source.identity) & 0xFFFFFFFF:08x}")


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as napari, since layers read from it."""
    return tempfile.TemporaryDirectory(prefix="refocal-", ignore_cleanup_errors=True)
