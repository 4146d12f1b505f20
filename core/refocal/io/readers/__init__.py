"""The built-in readers. Each is a module with `images(path, handles)`, imported on first use."""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any

from refocal.components.hookspecs import hookimpl
from refocal.io.reader import Reader


@hookimpl
def refocal_readers() -> list[Reader]:
    tiffs = (".tif", ".tiff", ".btf", ".tf2", ".tf8", ".lsm", ".stk")
    named = ("png", "nd2", "czi", "lif", "oir", "ims", "ics")
    own = [
        _reader("tiff", "tiff.series", suffixes=tiffs),
        _reader("ome", "tiff.ome", suffixes=(".ome",)),
        *(_reader(name, suffixes=(f".{name}",)) for name in named),
        _reader("oib", suffixes=(".oib", ".oif")),
        _reader("dv", suffixes=(".dv", ".r3d")),
        _reader("zarr", accepts=_is_zarr),
    ]

    def is_for_bioio(path: Path) -> bool:
        # Its plugins are slow to import, so they are asked last.
        is_other = not any(reader.reads(path) for reader in own)
        return is_other and bool(import_module(f"{__name__}.bioio").readers_for(path))

    # The first that accepts a path reads it.
    return [*own, _reader("bioio", accepts=is_for_bioio), _reader("folder", accepts=Path.is_dir)]


def _reader(name: str, module: str = "", **recognition: Any) -> Reader:
    def images(path: Path, handles: ExitStack) -> Any:
        return import_module(f"{__name__}.{module or name}").images(path, handles)

    return Reader(name, images, **recognition)


def _is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))
