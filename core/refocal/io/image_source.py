"""The type of a key that takes an image: a file, or from Python an array."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from pydantic import PlainSerializer, ValidatorFunctionWrapHandler, WrapValidator

from refocal.components.component import RecipePath
from refocal.io.recording import Pixels, in_axis_order


class ArrayImage:
    """A read-only copy of an array that stands in for a file. Equal contents compare equal."""

    def __init__(self, array: ArrayLike) -> None:
        pixels, axes = in_axis_order(array)
        self._pixels, self._axes = np.array(pixels, order="C"), axes
        digest = hashlib.sha256(f"{axes} {pixels.shape} {pixels.dtype.str}".encode())
        digest.update(self._pixels.data)
        self._digest = digest.hexdigest()

    @property
    def pixels(self) -> Pixels:
        """The values, with any labelled dimensions in the order t, c, z, y, x."""
        return np.broadcast_to(self._pixels, self._pixels.shape)  # A read-only view.

    @property
    def dims(self) -> tuple[str, ...]:
        """The names of the dimensions, or () if the array had none."""
        return tuple(self._axes.lower())

    @property
    def name(self) -> str:
        return f"an array of {' x '.join(map(str, self._pixels.shape))}"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Pixels:
        return np.array(self.pixels, dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ArrayImage) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"<{self.name}, {self._digest[:16]}>"  # Disk caches are keyed by repr.


def wrap_array(value: Any) -> Any:
    """An array as an `ArrayImage`. Anything else, numbers and lists included, is unchanged."""
    is_array = hasattr(value, "__array__") and np.ndim(value) > 0
    return ArrayImage(value) if is_array and not isinstance(value, ArrayImage) else value


def _array_or_path(value: Any, to_path: ValidatorFunctionWrapHandler) -> Any:
    value = wrap_array(value)
    return value if isinstance(value, ArrayImage) else to_path(value)


if TYPE_CHECKING:
    ImageSource = Path | ArrayImage
else:
    ImageSource = Annotated[
        RecipePath, WrapValidator(_array_or_path), PlainSerializer(lambda source: source)
    ]
    """A `RecipePath`, or from Python an array, which becomes an `ArrayImage`."""
