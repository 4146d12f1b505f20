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
from refocal.outputs.batch import Target
from refocal.outputs.names import named_inputs
from refocal.recipe.dump import plain

ALWAYS_HASHED_BYTES = 1 << 30
FINGERPRINT_DIGITS = 24
LIBRARIES = ("numpy", "scipy", "pyfftw", "pylops", "cupy", "tifffile")


class Hashes:
    """Of the inputs of one run, which reads each file once, however many targets share it."""

    def __init__(self) -> None:
        self._known: dict[Path, str] = {}
        self._reading = threading.Lock()

    def of(self, target: Target) -> dict[str, str]:
        """One for each path in the recipe. That of the image covers all of its files."""
        given = target.recipe.input
        is_sampled = bool(given.crop and given.crop.t)
        members = {given.path: target.source.recording.files}
        return {
            str(path): self._hash(path, _files(path, members.get(path, ())), is_sampled)
            for path in named_inputs(target.recipe)
        }

    def fingerprint(self, target: Target) -> str:
        """Runs that share it give the same result, so one may finish what the other began."""
        keys = plain(target.recipe, target.outputs.volume.parent)
        return _digest([keys, list(self.of(target).values()), plugins()])[:FINGERPRINT_DIGITS]

    def _hash(self, path: Path, files: list[Path], is_sampled: bool) -> str:
        """To take a few frames from a huge series, its size and dates have to do."""
        if is_sampled and sum(file.stat().st_size for file in files) > ALWAYS_HASHED_BYTES:
            marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
            return f"size-and-dates:{_digest(marks)}"
        if files == [path]:
            return f"sha256:{self._sha256(path)}"
        members = [(os.path.relpath(file, path), self._sha256(file)) for file in files]
        is_folder = path.is_dir() and path.suffix.lower() != ".zarr"
        return f"sha256-of-{'planes' if is_folder else 'members'}:{_digest(members)}"

    def _sha256(self, path: Path) -> str:
        with self._reading:
            if path not in self._known:
                with path.open("rb") as file:
                    self._known[path] = hashlib.file_digest(file, "sha256").hexdigest()
            return self._known[path]


def _files(path: Path, members: Sequence[Path]) -> list[Path]:
    """A store, which a recording lists as a member, has files in all of its subfolders."""
    stores = [path] if path.suffix.lower() == ".zarr" else members
    inside = (file for store in stores for file in store.glob("**/*"))
    return sorted(filter(Path.is_file, {path, *(members or path.glob("*")), *inside}))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(plain(value)).encode()).hexdigest()


def plugins() -> list[str]:
    return list(map(str, installed().plugins))


def versions() -> dict[str, str]:
    """Of refocal, and of the numerical libraries that this process has loaded."""
    loaded = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    return {"refocal": version("refocal"), "python": platform.python_version(), **loaded}
