"""The built-in readers. Each is a module with `images(path, handles)`, imported on first use."""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from refocal.components.hookspecs import hookimpl
from refocal.io.reader import Reader


@hookimpl
def refocal_readers() -> list[Reader]:
    return [
        _reader(
            "tiff",
            "tiff.series",
            suffixes=(".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk"),
        ),
        _reader("ome", "tiff.ome", suffixes=(".ome",)),
        *(_reader(name, suffixes=(f".{name}",)) for name in ("png", "nd2", "czi", "lif")),
        _reader("dv", suffixes=(".dv", ".r3d")),
        _reader("zarr", accepts=_is_zarr),
        _reader("folder", accepts=lambda path: path.is_dir() and not _is_zarr(path)),
    ]


def _reader(name: str, module: str = "", **recognition: Any) -> Reader:
    def images(path: Path, handles: ExitStack) -> Any:
        return import_module(f"{__name__}.{module or name}").images(path, handles)

    return Reader(name, images, **recognition)


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))
