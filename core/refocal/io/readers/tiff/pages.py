"""Single TIFF pages, read so that a missing byte is an error and no file stays open."""

import logging
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from refocal.io.recording import Pixels

_DESCRIPTION = 270

# Damage is reported by the checks here. tifffile's log of it would only add noise.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def reopened(tiff: Any) -> Iterator[None]:
    tiff.filehandle.open()
    try:
        yield
    finally:
        tiff.filehandle.close()


def check_chain(tiff: Any) -> None:
    """Refuses a broken link between pages, which tifffile would take for the end of the stack."""
    position = tiff.pages.next_page_offset
    tiff.filehandle.seek(position)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise EOFError(f"it breaks off after page {len(tiff.pages)}")


def check_description(tiff: Any) -> None:
    """Refuses truncated OME-XML, which tifffile would drop together with the axes."""
    form, page = tiff.tiff, tiff.pages.first
    tiff.filehandle.seek(page.offset)
    (count,) = struct.unpack(form.tagnoformat, tiff.filehandle.read(form.tagnosize))
    tags = struct.iter_unpack(form.tagheaderformat, tiff.filehandle.read(count * form.tagsize))
    if _DESCRIPTION not in page.tags and any(tag[0] == _DESCRIPTION for tag in tags):
        raise EOFError("its metadata is cut off")


def mapped(keyframe: Any, offset: int) -> Pixels:
    """A memory map of an uncompressed page, so that only the part in use is read."""
    file = keyframe.parent.filehandle
    if not 0 < offset <= file.size - keyframe.nbytes:  # tifffile gives 0 for a lost page.
        raise EOFError(f"{file.name} ends before its pixels do")
    dtype = keyframe.dtype.newbyteorder(keyframe.parent.byteorder)
    return np.memmap(file.path, dtype, "r", offset, keyframe.shape)


def decoded(page: Any) -> Pixels:
    if page.keyframe.is_final:
        return mapped(page.keyframe, page.dataoffsets[0])
    file = page.parent.filehandle
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if len(pieces) < np.prod(page.keyframe.chunked) or not all(
        0 < start < start + size <= file.size for start, size in pieces
    ):
        raise EOFError(f"part of a plane is missing from {file.name}")
    with reopened(page.parent):
        pixels: Pixels = page.asarray(maxworkers=1)
    return pixels
