"""The one kind of error that users see without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
"""The exit code after Ctrl-C."""
_CALLERS = "This came from a callback or a stopping criterion that refocal was given."


class RefocalError(ValueError):
    """A mistake in a recipe or an input. The message names the cause and the remedy."""


@contextmanager
def callers_code() -> Iterator[None]:
    """Marks an error as the caller's own, so that it reaches them as it was raised."""
    try:
        yield
    except Exception as error:
        error.add_note(_CALLERS)
        raise


@contextmanager
def naming_failure(culprit: str, device: str, *, is_one_of_many: bool = False) -> Iterator[None]:
    """Turns any error of a driver, an array library or a plugin into one that names the culprit.

    refocal's own errors explain themselves, except for which one of many they are about.
    """
    try:
        yield
    except RefocalError as error:
        if is_one_of_many:
            raise RefocalError(f"{culprit} failed. {error}") from error
        raise
    except Exception as error:
        if _CALLERS in getattr(error, "__notes__", ()):
            raise
        if isinstance(error, MemoryError):
            remedy = "Lower memory_gb, so that a run is cut into smaller jobs, or restore a part."
        elif device == "gpu":
            remedy = "Check the GPU with `nvidia-smi` and run again, or set device: cpu."
        else:
            remedy = "Called from Python, refocal shows the traceback."
        raise RefocalError(
            f"{culprit} failed on the device ({device}): {type(error).__name__}: {error}\n{remedy}"
        ) from error
