"""What a result depends on besides its recipe: the inputs' contents and the software."""

import hashlib
import os
import platform
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from refocal.components.registry import installed
from refocal.outputs.names import named_inputs
from refocal.pipeline.source import Source
from refocal.recipe.dump import plain
from refocal.recipe.sections import Recipe

ALWAYS_HASHED_BYTES = 1 << 30
LIBRARIES = ("numpy", "scipy", "pyfftw", "pylops", "cupy", "tifffile")


class Hashes:
    """The hashes of a run's inputs. Each file is read once, however many positions it has."""

    def __init__(self) -> None:
        self._known: dict[Path, str] = {}
        self._reading = threading.Lock()

    def of(self, recipe: Recipe, source: Source) -> dict[str, str]:
        """A hash for each path in the recipe. That of the image covers all of its files."""
        given = recipe.input
        is_sampled = bool(given.crop and given.crop.t)
        members = {given.path: source.recording.files}
        return {
            str(path): self._hash(path, _files(path, members.get(path, ())), is_sampled)
            for path in named_inputs(recipe)
        }

    def _hash(self, path: Path, files: list[Path], is_sampled: bool) -> str:
        """A file's hash. A huge series of which few frames are taken is known by size and dates."""
        if is_sampled and sum(file.stat().st_size for file in files) > ALWAYS_HASHED_BYTES:
            marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
            return f"size-and-dates:{digest(marks)}"
        if files == [path]:
            return f"sha256:{self._sha256(path)}"
        members = [(os.path.relpath(file, path), self._sha256(file)) for file in files]
        is_folder = path.is_dir() and path.suffix.lower() != ".zarr"
        return f"sha256-of-{'planes' if is_folder else 'members'}:{digest(members)}"

    def _sha256(self, path: Path) -> str:
        with self._reading:
            if path not in self._known:
                with path.open("rb") as file:
                    self._known[path] = hashlib.file_digest(file, "sha256").hexdigest()
            return self._known[path]


def _files(path: Path, members: Sequence[Path]) -> list[Path]:
    """All files of an input, with those in the subfolders of a Zarr store."""
    stores = [path] if path.suffix.lower() == ".zarr" else members
    inside = (file for store in stores for file in store.glob("**/*"))
    return sorted(filter(Path.is_file, {path, *(members or path.glob("*")), *inside}))


def digest(value: object) -> str:
    return hashlib.sha256(repr(plain(value)).encode()).hexdigest()


def plugins() -> list[str]:
    return list(map(str, installed().plugins))


def versions() -> dict[str, str]:
    """The versions of refocal, and of the numerical libraries that this process has loaded."""
    loaded = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    return {"refocal": version("refocal"), "python": platform.python_version(), **loaded}
