"""Errors in mid-run, which drivers, array libraries and plugins each raise in their own way."""

from collections.abc import Iterator
from contextlib import contextmanager

from refocal.errors import RefocalError


@contextmanager
def naming_failure(culprit: str, device: str) -> Iterator[None]:
    try:
        yield
    except RefocalError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError):
            remedy = "Lower memory_gb, so that the work is cut into smaller jobs."
        elif device == "gpu":
            remedy = "Check the GPU with `nvidia-smi` and run again, or set device: cpu."
        else:
            remedy = "Called from Python, refocal.run shows the traceback."
        raise RefocalError(
            f"{culprit} failed on the device ({device}): {type(error).__name__}: {error}\n{remedy}"
        ) from error
