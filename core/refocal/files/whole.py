"""Outputs appear whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from refocal.errors import RefocalError


@contextmanager
def whole(path: Path | str) -> Iterator[Path]:
    """Yields where to write a file or folder, which becomes `path` if the block succeeds."""
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only this folder is private: the draft inside it gets the user's ordinary permissions.
        with tempfile.TemporaryDirectory(prefix=".refocal-draft-", dir=path.parent) as folder:
            draft = Path(folder, path.name)
            yield draft
            if draft.is_dir() and path.is_dir():
                _swap(draft, path)
            else:
                draft.replace(path)
    except OSError as error:
        raise RefocalError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Choose a place that you may write to and that has room."
        ) from error


def _swap(draft: Path, path: Path) -> None:
    """A rename cannot replace a folder that holds anything, so the old one moves aside first."""
    old = draft.with_name(f"{draft.name}.old")
    try:
        path.rename(old)
        draft.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
