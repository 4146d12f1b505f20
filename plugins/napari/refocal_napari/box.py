"""The box that is previewed."""

from typing import Any

import numpy as np
from napari.layers import Shapes

from refocal import RefocalError
from refocal_napari.frame import last_axes, place
from refocal_napari.inputs import Input, Layer

NAME = "preview box"
STACK_SIDE, FRAME_SIDE = 128, 512
"""The side of a box that was not drawn: in a stack, and in a frame that stands for a volume."""
LINE_SHARE = 0.003
"""The width of its outline, over that of the image."""


class Box:
    """A rectangle in a shapes layer, which keeps to the input's pixels as those are calibrated."""

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._layer: Layer = None

    def draw(self, source: Input) -> None:
        """Lets the user drag out a new box."""
        if self._layer not in self._viewer.layers:
            units = source.layers[0].units[-2:]
            # For an empty layer napari compiles its polygon code, which stops the window.
            self._layer = self._viewer.add_shapes([[(0, 0), (1, 1)]], name=NAME, units=units)
        layer, layers = self._layer, self._viewer.layers
        layer.data = []
        self.follow(source)
        layer.current_edge_color, layer.current_face_color = "yellow", "transparent"
        layer.current_edge_width = max(LINE_SHARE * source.recording.shape[-1], 0.5)
        layer.visible = True
        layers.move(layers.index(layer), len(layers))
        layers.selection.active = layer
        layer.mode = "add_rectangle"

    def follow(self, source: Input) -> None:
        if self._layer in self._viewer.layers:
            image = source.layers[0]
            keys = {key: getattr(image, key) for key in ("scale", "translate", "units")}
            keys["affine"] = image.affine.affine_matrix
            place(self._layer, {key: last_axes(value, 2) for key, value in keys.items()})

    def spans(self, source: Input, has_planes: bool) -> dict[str, tuple[int, int]]:
        """The last shape that was drawn, in the input's pixels, at the time point in view.

        With none, it is a square in the middle of the view. `has_planes` is the microscope's.
        """
        layer, viewer, sizes = source.layers[0], self._viewer, source.recording.shape[3:]
        point, side = np.array(viewer.dims.point), STACK_SIDE if has_planes else FRAME_SIDE

        def pixels(y_and_x: Any) -> Any:
            return layer.world_to_data([*point[:-2], *y_and_x[-2:]])[-2:] + 0.5

        if drawn := self._drawn():
            corners = np.array([pixels(drawn.data_to_world(each)) for each in drawn.data[-1]])
            starts, stops = np.rint([corners.min(axis=0), corners.max(axis=0)])
        else:
            middle = np.rint(pixels(viewer.scene.camera.center))
            starts = np.maximum(np.minimum(middle - side // 2, np.subtract(sizes, side)), 0)
            stops = starts + side
        starts, stops = np.clip([starts, stops], 0, sizes).astype(int).tolist()
        spans = dict(zip("yx", zip(starts, stops, strict=True), strict=True))
        if any(start >= stop for start, stop in spans.values()):
            raise RefocalError("The box lies outside the image. Move it, or draw another.")
        axes = source.axes if has_planes or "T" in source.axes else source.axes.replace("Z", "T")
        if "T" in axes:
            at = axes.index("T")
            time = int(np.clip(round(layer.world_to_data(point)[at]), 0, layer.data.shape[at] - 1))
            spans["t"] = time, time + 1
        return spans

    def _drawn(self) -> Layer:
        """The shapes layer that is selected, or else the widget's own, or else the topmost."""
        layers = self._viewer.layers
        shown = [each for each in reversed(layers) if each.visible]
        return next(
            (
                each
                for each in (layers.selection.active, self._layer, *shown)
                if each in layers and isinstance(each, Shapes) and each.nshapes
            ),
            None,
        )
