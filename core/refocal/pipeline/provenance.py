"""What a result depends on besides its recipe: the inputs' contents and the software."""

import hashlib
import platform
import sys
from importlib.metadata import version
from pathlib import Path

from refocal.pipeline.batch import Target
from refocal.recipe.dump import plain
from refocal.registry import installed

ALWAYS_HASHED_BYTES = 1 << 30
LIBRARIES = ("numpy", "scipy", "pyfftw", "pylops", "cupy", "tifffile")


def input_hashes(target: Target, known: dict[Path, str]) -> dict[str, str]:
    """By path. Those in `known` are not read again, and the others are added to it."""
    crop, members = target.recipe.input.crop, set(target.source.recording.files)
    for path in target.inputs:
        if path not in known:
            known[path] = _hash(
                path, _files(path, path in members), is_sampled=bool(crop and crop.t)
            )
    return {str(path): known[path] for path in target.inputs}


def _hash(path: Path, files: list[Path], is_sampled: bool) -> str:
    """To take a few frames from a huge series, its size and dates have to do."""
    if is_sampled and sum(file.stat().st_size for file in files) > ALWAYS_HASHED_BYTES:
        marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
        return f"size-and-dates:{digest(marks)}"
    if path.is_file():
        return f"sha256:{_sha256(path)}"
    members = [(file.relative_to(path).as_posix(), _sha256(file)) for file in files]
    return f"sha256-of-members:{digest(members)}"


def _files(path: Path, is_store: bool) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    is_store = is_store or path.suffix.lower() == ".zarr"
    return sorted(file for file in path.glob("**/*" if is_store else "*") if file.is_file())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object) -> str:
    return hashlib.sha256(repr(plain(value)).encode()).hexdigest()


def fingerprint(target: Target, hashes: dict[str, str]) -> str:
    """Runs that share it give the same result, so one may finish what the other began."""
    keys = plain(target.recipe, target.outputs.volume.parent)
    return digest([keys, list(hashes.values()), plugins()])[:24]


def plugins() -> list[str]:
    return list(map(str, installed().plugins))


def versions() -> dict[str, str]:
    """Of refocal, and of the numerical libraries that this process has loaded."""
    loaded = {name: sys.modules[name].__version__ for name in LIBRARIES if name in sys.modules}
    return {"refocal": version("refocal"), "python": platform.python_version(), **loaded}
