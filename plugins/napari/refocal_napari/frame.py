"""One frame of coordinates, in micrometres, for an input and all that is made from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array
import numpy as np
from napari.layers import Image, Labels

from refocal import Floats, Scene
from refocal_napari.inputs import Input, Layer, mark_of, micrometres_in, stated_um
from refocal_napari.reader import UNCALIBRATED

UM = "micrometer"
OWN_TURN = "refocal.turn"
"""The key of a layer's `metadata` with the part of its `affine` that refocal set."""
STRAIGHT = 1e-6
"""A map that mixes axes by less than this is only a scale."""


@dataclass(frozen=True)
class Frame:
    """The result's axes and spacing, with the input's first pixel left where it was."""

    source: Input
    scene: Scene

    @cached_property
    def input_axes(self) -> str:
        """The input layer's axes. A microscope that records no planes takes them for time."""
        is_series = self.scene.input_shape[0] > 1 and "T" not in self.source.axes
        return self.source.axes.replace("Z", "T") if is_series else self.source.axes

    @cached_property
    def axes(self) -> str:
        """The axes of a result's layer. napari lines layers up from their last axis."""
        return "Z" * ("Z" not in self.input_axes and self.scene.shape[0] > 1) + self.input_axes

    @cached_property
    def _corner(self) -> dict[str, float]:
        """Where the input's first pixel lies along each axis, with lengths in micrometres."""
        layer = self.source.layers[0]
        named = zip(self.input_axes, layer.translate, layer.units, strict=True)
        return {axis: at * (micrometres_in(unit) or 1) for axis, at, unit in named}

    @cached_property
    def _users_turn(self) -> Floats:
        """The rotation, shear and `affine` that the user gave the input, as a map of its axes."""
        layer = self.source.layers[0]
        origin, *ends = (layer.data_to_world(at) for at in np.eye(layer.ndim + 1, layer.ndim, -1))
        linear = np.subtract(ends, origin).T / layer.scale
        turn = np.eye(layer.ndim + 1)
        turn[:-1] = np.c_[linear, origin - linear @ layer.translate]
        turn[:-1, -1] *= [micrometres_in(unit) or 1 for unit in layer.units]
        own = layer.metadata.get(OWN_TURN)
        return turn @ np.linalg.inv(own) if np.shape(own) == turn.shape else turn

    @cached_property
    def _from_result(self) -> Floats:
        """The map from the result's indices (z, y, x, 1) to the viewer's micrometres."""
        step, *pixel = self.scene.voxel_um
        matrix = np.diag([abs(step) if "Z" in self.input_axes else step, *pixel, 1])
        corner = [self._corner.get(axis, 0.0) for axis in "ZYX"]
        matrix[:3, 3] = corner - (matrix @ self.scene.from_input)[:3, 3]
        return matrix

    @property
    def is_skewed(self) -> bool:
        """Whether the input's planes are not above each other, which napari cannot show in 2-D."""
        return is_sheared(self.scene.from_input)

    def calibrate_input(self, others: Iterable[Layer]) -> None:
        """Gives the input's layers the result's micrometres: true depth, and any turn or skew.

        Those of the `others` that lie on the same pixels, such as its labels, go along.
        """
        keys = self._placement(self._from_result @ self.scene.from_input, self.input_axes)
        own, first = self.source.layers, self.source.layers[0]
        others = () if self.is_skewed else others  # They would no longer show in 2-D.
        along = [each for each in others if each not in own and _lies_on(each, first)]
        own_turn = np.linalg.solve(self._users_turn, keys["affine"])
        for layer in *own, *along:
            stated, count = stated_um(layer), layer.ndim
            if not np.allclose(layer.rotate, np.eye(count)) or np.any(layer.shear):
                layer.rotate, layer.shear = np.eye(count), np.eye(count)  # `affine` has them now.
            place(layer, {key: last_axes(value, count) for key, value in keys.items()})
            layer.metadata[UNCALIBRATED] = tuple(zip(layer.scale.tolist(), stated, strict=True))
            layer.metadata[OWN_TURN] = last_axes(own_turn, count)

    def placed(self, to_result: Floats, time: int = 0, channel: int = 0) -> dict[str, Any]:
        """A layer's keys, for an array with `axes` whose first index is this time and channel."""
        keys = self._placement(self._from_result @ to_result, self.axes)
        for axis, index in ("T", time), ("C", channel):
            if axis in self.axes:
                at = self.axes.index(axis)
                keys["translate"][at] += index * keys["scale"][at]
        return keys

    def arranged(
        self, values: Any, to_result: Floats, time: int, channel: int
    ) -> tuple[Any, dict[str, Any]]:
        """A layer's data and keys, for an array (t, z, y, x) that begins at this time point."""
        values, to_result = deskewed(values, to_result)
        values = values[None][*(slice(None) if axis in self.axes else 0 for axis in "CTZYX")]
        kept = [axis for axis in "CTZYX" if axis in self.axes]
        values = values.transpose([kept.index(axis) for axis in self.axes])
        return values, self.placed(to_result, time, channel)

    def _placement(self, matrix: Floats, axes: str) -> dict[str, Any]:
        spatial = [axes.index(axis) for axis in "ZYX" if axis in axes]
        own = ["ZYX".index(axes[at]) for at in spatial]
        linear = np.diag([float(self._of_input("scale", axis, 1.0)) for axis in axes])
        linear[np.ix_(spatial, spatial)] = matrix[np.ix_(own, own)]
        translate = np.array([self._corner.get(axis, 0.0) for axis in axes])
        translate[spatial] = matrix[own, 3]
        scale, affine = np.diag(linear).copy(), np.eye(len(axes) + 1)
        if np.abs(linear - np.diag(scale)).max() > STRAIGHT:
            # What a scale cannot say is applied about the first pixel.
            scale = np.linalg.norm(linear, axis=0)
            affine[:-1] = np.c_[linear / scale, translate - linear / scale @ translate]
        turn, count = np.eye(len(axes) + 1), len(self._users_turn)
        turn[-count:, -count:] = self._users_turn
        return {
            "scale": scale,
            "translate": translate,
            "affine": turn @ affine,
            "units": [UM if a in "ZYX" else self._of_input("units", a, "pixel") for a in axes],
            "axis_labels": list(axes.lower()),
        }

    def _of_input(self, key: str, axis: str, default: Any) -> Any:
        values = dict(zip(self.input_axes, getattr(self.source.layers[0], key), strict=True))
        return values.get(axis, default)


def place(layer: Layer, keys: dict[str, Any]) -> None:
    """Moves a layer. Only what differs is set, as napari redraws for each."""
    if list(map(str, layer.units)) != list(map(str, keys["units"])):
        layer.units = keys["units"]
    now = {"scale": layer.scale, "translate": layer.translate, "affine": layer.affine.affine_matrix}
    for key in now.keys() & keys.keys():
        if not np.allclose(now[key], keys[key], rtol=1e-9, atol=1e-9):
            setattr(layer, key, keys[key])


def last_axes(value: Any, count: int) -> Any:
    """One of a layer's keys, for a layer that has only the last of its axes."""
    return value[-count - 1 :, -count - 1 :] if np.ndim(value) == 2 else value[-count:]


def _lies_on(layer: Layer, image: Layer) -> bool:
    """Whether a layer is drawn on an image's pixels, or is another channel of it."""
    count = layer.ndim
    if count > image.ndim or mark_of(layer):
        return False
    if isinstance(layer, Image | Labels) and layer.data.shape[-2:] != image.data.shape[-2:]:
        return False
    return all(
        np.allclose(layer.data_to_world(at[-count:]), image.data_to_world(at)[-count:])
        for at in np.eye(image.ndim + 1, image.ndim, -1)
    )


def is_sheared(matrix: Floats) -> bool:
    return bool(np.abs(matrix[1:3, 0]).max() > STRAIGHT)


def deskewed(values: Any, matrix: Floats) -> tuple[Any, Floats]:
    """An array (t, z, y, x) with its planes moved by whole pixels, lazily, and its map then."""
    if not is_sheared(matrix) or np.abs(matrix[0, 1:3]).max() > STRAIGHT:
        return values, matrix
    step = np.linalg.solve(matrix[1:3, 1:3], matrix[1:3, 0])
    shifts = np.rint(np.outer(np.arange(values.shape[1]), step)).astype(int)
    before, after = shifts - shifts.min(axis=0), shifts.max(axis=0) - shifts

    def moved(plane: Any, block_id: tuple[int, ...]) -> Any:
        z = block_id[1]
        return np.pad(plane, [(0, 0), (0, 0), *zip(before[z], after[z], strict=True)])

    planes = dask.array.asarray(values, name=False).rechunk((1, 1, -1, -1))
    chunks = 1, 1, *(values.shape[2:] + np.ptp(shifts, axis=0)).tolist()
    straight = matrix.copy()
    straight[1:3, 0] = 0
    straight[1:3, 3] += matrix[1:3, 1:3] @ shifts.min(axis=0)
    return planes.map_blocks(moved, chunks=chunks, meta=np.empty((0,) * 4, values.dtype)), straight
