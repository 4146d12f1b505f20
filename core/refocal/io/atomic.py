"""Atomic writes: an output appears complete or not at all, and a finished one is never lost."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

from refocal.errors import RefocalError

DRAFT_PREFIX = ".~"
"""The prefix of a temporary folder. It is short, as Windows limits a path to 260 characters."""


class KeptAsideError(RefocalError):
    """Finished files could not take their names, and have these `paths` instead."""

    def __init__(self, message: str, paths: list[Path]) -> None:
        super().__init__(message)
        self.paths = paths


@contextmanager
def atomic_write(path: Path | str) -> Iterator[Path]:
    """Yields a temporary file or folder name, which becomes `path` if the block succeeds."""
    path = Path(path)
    with atomic_writes({path.name: path}) as folder:
        yield folder / path.name


@contextmanager
def atomic_writes(
    paths: Mapping[str, Path], within: Path | None = None, check: Callable[[], object] | None = None
) -> Iterator[Path]:
    """Yields a folder for drafts with the keys' names. All of them take their paths, or none does.

    The largest should come last. The folder is made beside that one, or else `within`.
    `check` may refuse to replace what has appeared in the meantime.
    """
    *_, last = paths.values()
    folder = (within or last.parent) / f"{DRAFT_PREFIX}{os.urandom(3).hex()}"
    moves = {folder / name: path for name, path in paths.items()}
    try:
        folder.mkdir(parents=True)
        try:
            yield folder
            for draft in moves:
                draft.lstat()
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    except OSError as error:
        raise RefocalError(
            f"{last}: cannot be written ({error.strerror or error}). "
            "Choose a folder that you may write to and that has room."
        ) from error
    try:
        if check:
            check()
        _move_all(moves)
    except (OSError, RefocalError) as error:
        cause = str(error)
        if isinstance(error, OSError):
            named = (str(error.filename), str(error.filename2))
            held = next((path for path in paths.values() if str(path) in named), last)
            cause = (
                f"{held} cannot be replaced ({error.strerror or error}). "
                "Close any program that has it open."
            )
        kept = _keep(moves)
        if not any(folder.iterdir()):
            folder.rmdir()
        message = f"What was there is kept, and the new result is {', '.join(map(str, kept))}."
        raise KeptAsideError(f"{cause}\n{message}", kept) from None
    shutil.rmtree(folder, ignore_errors=True)


def _move_all(moves: Mapping[Path, Path]) -> None:
    """Moves the drafts to their final paths, and rolls all moves back if one fails."""
    with ExitStack() as undo:
        for number, (draft, path) in enumerate(moves.items(), 1):
            old = draft.with_name(f"{DRAFT_PREFIX}{number}")
            if draft.is_dir() and path.is_dir():  # A rename replaces no folder that holds anything.
                path.replace(old)
                undo.callback(old.replace, path)
                draft.replace(path)
            elif path.is_file() and number < len(moves):
                _replace_with_backup(draft, path, old)
                undo.callback(old.replace, path)
            else:
                draft.replace(path)
            undo.callback(path.replace, draft)
        undo.pop_all()


def _replace_with_backup(draft: Path, path: Path, backup: Path) -> None:
    """Replaces a file. The backup is a copy, so that the path never ceases to exist."""
    try:
        shutil.copy2(path, backup, follow_symlinks=False)
        draft.replace(path)
    except BaseException:
        backup.unlink(missing_ok=True)
        raise


def _keep(moves: Mapping[Path, Path]) -> list[Path]:
    """Gives the drafts free names beside their paths, or failing that leaves them as they are."""
    for number in count(1):
        prefix = "new-" if number == 1 else f"new{number}-"
        spare = {draft: path.with_name(prefix + path.name) for draft, path in moves.items()}
        if not any(map(os.path.lexists, spare.values())):
            break
    try:
        _move_all(spare)
    except OSError:
        return list(moves)
    return list(spare.values())
