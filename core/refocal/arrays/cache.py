"""A disk cache of expensive results. Any of them can be deleted at any time."""

import hashlib
import os
import re
import time
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]
MOST_BYTES = 1e9
"""The cache's size limit. Beyond it, the least recently used entries are deleted."""
DRAFT_SECONDS = 86_400
"""The age at which a temporary file is taken to be left from a killed process."""
_OWN_NAME = re.compile(r".+-[0-9a-f]{32}\.(npz|draft)")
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
        stored = dict(np.load(file))
        with suppress(OSError):
            os.utime(path)
        return stored
    arrays = compute()
    with suppress(OSError):  # A full or read-only cache only costs time.
        _store(path, arrays)
    with suppress(OSError):
        _trim(path.parent)
    return arrays


def source_file(name: str, text: str) -> Path | None:
    """A file that holds some generated code, or None if the cache cannot be written."""
    path = cache_folder() / "loops" / f"{name}.py"
    try:
        if not path.exists() or path.read_bytes() != text.encode():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f"new-{uuid.uuid4().hex}.draft")
            draft.write_bytes(text.encode())
            draft.replace(path)
    except OSError:
        return None
    return path if os.access(path.parent, os.W_OK) else None


def _store(path: Path, arrays: Arrays) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"new-{uuid.uuid4().hex}.draft")
    try:
        with draft.open("xb") as file:
            np.savez(file, allow_pickle=False, **arrays)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _trim(folder: Path) -> None:
    """Deletes the cache's oldest entries, and no other files: the folder may be the user's."""
    entries = []
    for entry in os.scandir(folder):
        if _OWN_NAME.fullmatch(entry.name):
            with suppress(OSError):  # Another run may be trimming too.
                entries.append((entry.stat().st_mtime, entry.stat().st_size, Path(entry)))
    total = 0
    for used, size, path in sorted(entries, reverse=True):
        total += size
        is_old = used < time.time() - DRAFT_SECONDS
        if is_old if path.suffix == ".draft" else total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
