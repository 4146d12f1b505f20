"""Opening a file, a folder or an array as recordings."""

import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from refocal.errors import RefocalError
from refocal.io.axes import recordings
from refocal.io.image_source import ArrayImage, wrap_array
from refocal.io.metadata import StatedVoxel
from refocal.io.reader import reader_for
from refocal.io.recording import Pixels, Recording, Region
from refocal.io.stored import StoredImage


def open_positions(path: Path | str | ArrayLike, axes: str | None = None) -> tuple[Recording, ...]:
    """The positions, scenes or series in a file or a folder. Pixels are read on demand.

    `axes` names the stored axes, such as "ZCYX", where the file does not or is wrong. An array
    is one position, with no metadata.
    """
    image = wrap_array(path)
    if isinstance(image, ArrayImage):
        return (Recording.of(image, image.name),)
    path = Path(image)
    # A library's handles serve one thread at a time, and stay open while any recording is alive.
    lock, handles = threading.Lock(), ExitStack()
    weakref.finalize(lock, handles.close)
    with _naming_damage(path):
        images = [_locked(image, lock) for image in stored_images(path, handles)]
        positions, refusals = _usable(path, images, axes)
    if not positions:
        raise refusals[0] if refusals else RefocalError(f"{path}: holds no image.")
    notes = [f"One image of the file is left out. {refusal}" for refusal in refusals]
    return tuple(replace(one, notes=(*one.notes, *notes)) for one in positions)


def _usable(
    path: Path, images: list[StoredImage], axes: str | None
) -> tuple[list[Recording], list[RefocalError]]:
    """The usable recordings, and an error for each other image, such as a spectral scan."""
    positions: list[Recording] = []
    refusals = []
    for image in images:
        try:
            positions += recordings(path, image, axes)
        except RefocalError as refusal:
            refusals.append(refusal)
    return positions, refusals


def read_volume(
    path: Path | str | ArrayLike, channel: int | None = None, *, deltavision_rows: str = "upright"
) -> tuple[NDArray[np.float32], StatedVoxel]:
    """A file's only plane, stack or series of frames as (z, y, x), and its voxel size."""
    first, *others = open_positions(path)
    times, channels, planes = first.shape[:3]
    if others or (channels > 1 and channel is None) or min(times, planes) > 1:
        raise RefocalError(
            f"{first.path}: has {len(others) + 1} position(s), {times} time point(s) and "
            f"{channels} channel(s), where one image is needed. Save that one in a file of its own."
        )
    if deltavision_rows == "stored":
        first = first.with_stored_rows()
    parts = [first.read(time, channel or 0) for time in range(times)]
    return np.concatenate(parts, dtype=np.float32), first.voxel_um


def stored_images(path: Path, handles: ExitStack) -> list[StoredImage]:
    """The images that a path's reader finds. Any failure, now or on reading, names the file."""
    reader, by = reader_for(path)

    def guarded(image: StoredImage) -> StoredImage:
        # A folder that names no members is a store: everything in it belongs to the image.
        files = image.files or ([path] if path.is_dir() else [])
        return replace(image, files=files, fetch=_naming_damage(path, by)(image.fetch))

    with _naming_damage(path, by):
        images = reader.images(path, handles)
        if not (isinstance(images, Sequence) and all(isinstance(i, StoredImage) for i in images)):
            raise TypeError("a reader has to return a list of refocal.StoredImage")
        return list(map(guarded, images))


@contextmanager
def _naming_damage(path: Path, by: str = "") -> Iterator[None]:
    """Turns any exception of a reader into an error that names the file."""
    try:
        yield
    except RefocalError:
        raise
    except PermissionError as error:
        raise RefocalError(f"{error.filename or path}: no permission to read it.") from error
    except Exception as error:
        raise RefocalError(
            f"{path}: cannot be read{by}: {str(error)[:300] or type(error).__name__}. It may be "
            "truncated or damaged. Copy or export it again."
        ) from error


def _locked(image: StoredImage, lock: threading.Lock) -> StoredImage:
    def fetch(region: Region) -> Pixels:
        with lock:
            return image.fetch(region)

    return replace(image, fetch=fetch)
