"""Readers of file formats, which plugins offer through the hook `refocal_readers`."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from refocal.components.registry import Catalogue, Plugin, installed
from refocal.errors import RefocalError
from refocal.io.stored import StoredImage


@dataclass(frozen=True, eq=False)
class Reader:
    """A file format: how to recognise it, and how to open it."""

    name: str
    images: Callable[[Path, ExitStack], Sequence[StoredImage]]
    """Opens a path. What it enters into the stack is closed once its images are out of use."""
    _: KW_ONLY
    suffixes: Sequence[str] = ()
    """The endings of its files' names, such as `.ims`, in any case."""
    accepts: Callable[[Path], bool] | None = None
    """A further test of a path, or the only one. Without it, no folder is accepted."""

    def __post_init__(self) -> None:
        if isinstance(self.suffixes, str) or not (self.suffixes or self.accepts):
            raise TypeError(f"the reader {self.name} needs a list of suffixes, or `accepts`")

    def reads(self, path: Path) -> bool:
        endings = tuple(suffix.lower() for suffix in self.suffixes)
        is_named = path.name.lower().endswith(endings or "")
        return is_named and (self.accepts or Path.is_file)(path)


def readers() -> Catalogue[Reader]:
    """The installed readers."""
    return installed().catalogue("reader", "refocal_readers", _name)


def readers_of(path: Path, *, built_in: bool) -> list[tuple[Reader, Plugin]]:
    """The readers that accept a path: either refocal's own, or those of other packages."""
    found = []
    for claims in readers().claims.values():
        for reader, plugin in claims.items():
            if (plugin.distribution == "refocal") == built_in:
                with installed().blaming(plugin, f"failed in the reader {reader.name}"):
                    found += [(reader, plugin)] if reader.reads(path) else []
    return found


def reader_for(path: Path) -> tuple[Reader, str]:
    """The reader of a path and, if it is another package's, the words that name it in errors."""
    if not path.exists():
        raise RefocalError(f"{path}: there is no such file or folder. Check the path.")
    if others := readers_of(path, built_in=False):
        names = " and ".join(f"the reader {each.name} of {plugin}" for each, plugin in others)
        if len(others) > 1:
            raise RefocalError(f"{path}: is claimed by {names}. Uninstall one of them.")
        return others[0][0], f" by {names}"
    if own := readers_of(path, built_in=True):
        return own[0][0], ""
    if suffixes := [suffix for each in readers().usable.values() for suffix in each.suffixes]:
        refusal = (
            f"is not of a kind that refocal reads ({', '.join(suffixes)}, OME-Zarr, or a folder "
            "of planes). Install a bioio plugin for it, or save it as OME-TIFF, with Fiji for one."
        )
    else:
        refusal = "no reader is installed. Install refocal again (in a checkout: uv sync)."
    raise RefocalError("\n".join([f"{path}: {refusal}", *installed().problems]))


def _name(offered: object) -> str:
    if not isinstance(offered, Reader):
        raise TypeError(f"{offered!r} is not a refocal.Reader")
    return offered.name
