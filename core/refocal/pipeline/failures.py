"""Errors in mid-run: naming their culprit, and keeping one file's from stopping the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from refocal.errors import RefocalError

LISTED_FAILURES = 20


class Failures:
    """Those of a batch. While they are isolated, each is noted and the work goes on."""

    def __init__(self) -> None:
        self.are_isolated = False
        self._causes: list[str] = []

    @contextmanager
    def isolating(self, label: object) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.are_isolated:
                raise
            cause = str(error) if isinstance(error, RefocalError) else repr(error)
            self._causes.append(cause if str(label) in cause else f"{label}: {cause}")
            logging.getLogger("refocal").warning("Cannot be restored: %s", self._causes[-1])

    def raise_any(self, successes: int) -> None:
        if count := len(self._causes):
            listed = "\n".join(self._causes[:LISTED_FAILURES])
            raise RefocalError(f"{count} of {count + successes} could not be restored:\n{listed}")


@contextmanager
def naming_failure(culprit: str, device: str, *, is_one_of_many: bool = False) -> Iterator[None]:
    """Drivers, array libraries and plugins each raise errors in their own way.

    refocal's own errors explain themselves, except for which one of many they are about.
    """
    try:
        yield
    except RefocalError as error:
        if is_one_of_many:
            raise RefocalError(f"{culprit} failed. {error}") from error
        raise
    except Exception as error:
        if isinstance(error, MemoryError):
            remedy = "Lower memory_gb, so that a run is cut into smaller jobs, or use input.crop."
        elif device == "gpu":
            remedy = "Check the GPU with `nvidia-smi` and run again, or set device: cpu."
        else:
            remedy = "Called from Python, refocal shows the traceback."
        raise RefocalError(
            f"{culprit} failed on the device ({device}): {type(error).__name__}: {error}\n{remedy}"
        ) from error
