"""Keeping one file's failure from stopping the others of a batch."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from refocal.errors import RefocalError

LISTED_FAILURES = 20


class Failures:
    """The failures of a batch. While they are isolated, each is noted and the work goes on."""

    def __init__(self, is_quiet: bool = False) -> None:
        self.are_isolated, self._is_quiet = False, is_quiet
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
            if not self._is_quiet:
                logging.getLogger("refocal").warning("Cannot be restored: %s", self._causes[-1])

    def raise_any(self, successes: int) -> None:
        if count := len(self._causes):
            listed = "\n".join(self._causes[:LISTED_FAILURES])
            raise RefocalError(f"{count} of {count + successes} could not be restored:\n{listed}")
