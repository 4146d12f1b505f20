"""Results that are dear to compute, kept on disk. Any of them can be deleted at any time."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, NotImplementedError)


def cache_folder() -> Path:
    return Path(os.environ.get("REFOCAL_CACHE") or platformdirs.user_cache_dir("refocal"))


def cached(kind: str, key: object, compute: Callable[[], Arrays]) -> Arrays:
    """The arrays stored for this key's `repr`, or `compute()` if they are missing or damaged.

    The key has to hold all that the result depends on, a version of the method included.
    """
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    path = cache_folder() / f"{kind}-{digest}.npz"
    # Opened here, as NumPy leaves the file open when it finds it damaged.
    with suppress(*_UNREADABLE), path.open("rb") as file:
        return dict(np.load(file))
    arrays = compute()
    with suppress(OSError):  # A full or read-only cache only costs time.
        _store(path, arrays)
    return arrays


def _store(path: Path, arrays: Arrays) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        np.savez(draft, allow_pickle=False, **arrays)
        draft.replace(path)
