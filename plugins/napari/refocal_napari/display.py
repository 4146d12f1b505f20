"""The layers that the widget adds to the viewer."""

from typing import Any

import numpy as np

import refocal
from refocal import Floats, Output, PsfView, Snapshot
from refocal_napari.frame import UM, Frame, is_sheared, last_axes, place
from refocal_napari.inputs import Input, Layer
from refocal_napari.reader import contrast_limits, lazy_channel, some_planes, thinned

Keys = dict[str, Any]
ROLE = "refocal.role"
"""The key of a layer's `metadata` that says what it is. Such a layer is never an input."""
PREVIEW, RESTORED, DESKEWED = "preview", "restored", "deskewed"
RESIDUAL, PSF, WAVEFRONT, LENSLETS = "residual", "PSF", "wavefront", "lenslets"
ROLES = PREVIEW, RESTORED, DESKEWED, RESIDUAL, PSF, WAVEFRONT
RESIDUAL_LIMITS = (-5, 5)
DIVERGING = {"name": "blue-white-red", "colors": ["#2166ac", "white", "#b2182b"]}
LENSLET_STYLE = {"vector_style": "line", "edge_color": "orange"}
SAMPLED_PLANES = 8
"""This many planes give a result's contrast."""
HEADROOM = 4
"""The end of a contrast slider, over the upper limit."""
GAP = 0.05
"""The space between the input and a picture beside it, over the input's width."""


class Display:
    """Each input has at most one layer for each role and channel.

    Layers are used again rather than replaced: napari collects garbage whenever one is removed,
    which stops the window.
    """

    def __init__(self, viewer: Any) -> None:
        self._viewer = viewer
        self._tags: dict[object, tuple[str, str, int]] = {}
        """The input, role and channel of each layer. A duplicate has none, and so is kept."""

    def layers(self, source: Input, role: str) -> dict[int, Layer]:
        """An input's layers in one role, by channel."""
        tags = ((layer, self._tags.get(layer.unique_id)) for layer in self._viewer.layers)
        return {tag[2]: layer for layer, tag in tags if tag and tag[:2] == (source.identity, role)}

    def hide(self, source: Input, *roles: str) -> None:
        for role in roles:
            for layer in self.layers(source, role).values():
                layer.visible = False

    def begin(self, frame: Frame) -> None:
        """Brings the input into a new frame. The view goes on showing the same pixels."""
        layer, viewer = frame.source.layers[0], self._viewer
        if layer not in viewer.layers:
            return
        pixel, point = layer.scale[-1], layer.world_to_data(viewer.dims.point)
        was_skewed = any(each.visible for each in self.layers(frame.source, DESKEWED).values())
        if frame.is_skewed:
            self._deskew(frame)
        elif was_skewed:
            self.hide(frame.source, DESKEWED)
            for own in frame.source.layers:
                own.visible = True
        others = (each for each in viewer.layers if each.unique_id not in self._tags)
        frame.calibrate_input(others)
        self._lenslets(frame)
        first = viewer.dims.ndim - layer.ndim
        viewer.dims.set_point(range(first, viewer.dims.ndim), layer.data_to_world(point))
        if frame.is_skewed != was_skewed or not np.isclose(pixel, layer.scale[-1], rtol=0.01):
            viewer.fit_to_view()

    def estimate(self, frame: Frame, role: str, snapshot: Snapshot) -> None:
        values, keys = _arranged(frame, snapshot)
        keys |= {"contrast_limits": _result_limits(snapshot.values)}
        self._overlay(frame, role, snapshot.channel, values, keys, " so far" * (role == RESTORED))

    def result(self, frame: Frame, output: Output) -> None:
        """Replaces the running estimate by the values in the file that a run wrote."""
        scene, [recording] = frame.scene, refocal.open_positions(output.path)
        counts_per_unit = np.float32(output.record.get("counts_per_unit", 1))
        self.hide(frame.source, PREVIEW)
        for number, channel in enumerate(scene.channels):
            lazy = lazy_channel(recording, number) / counts_per_unit
            values, keys = frame.arranged(lazy, np.eye(4), scene.times.start, channel)
            sample = some_planes(recording, number, SAMPLED_PLANES) / counts_per_unit
            keys |= {"contrast_limits": _result_limits(sample)}
            layer = self._overlay(frame, RESTORED, channel, values, keys)
            layer.metadata.update(origin_um=scene.origin_um, voxel_um=scene.voxel_um)

    def residual(self, frame: Frame, snapshot: Snapshot) -> None:
        values, keys = _arranged(frame, snapshot)
        if "Z" not in frame.input_axes and "Z" in frame.axes:  # One frame serves every depth.
            values = values[0]
            keys = {key: last_axes(each, values.ndim) for key, each in keys.items()}
        keys |= {"colormap": DIVERGING, "contrast_limits": RESIDUAL_LIMITS}
        self._show(frame, RESIDUAL, snapshot.channel, values, keys)

    def psf(self, frame: Frame, channel: int, view: PsfView) -> None:
        """Shows the PSF to the right of the input, at its scale and in focus in this plane."""
        values, scale = view.values, np.abs(view.voxel_um)
        (top, _), (_, right), gap = self._bounds(frame)
        keys = {"colormap": "inferno", "gamma": 0.4, "contrast_limits": (0, float(values.max()))}
        if frame.axes[-3:] == "ZYX":
            has_focus = "Z" in frame.input_axes
            depth = self._viewer.dims.point[-3] - scale[0] * (len(values) // 2)
            first = depth if has_focus else frame.placed(np.eye(4))["translate"][-3]
            scale[0] = scale[0] if has_focus else view.voxel_um[0]
            keys |= {
                "scale": scale,
                "translate": (first, top, right + gap),
                "units": [UM] * values.ndim,
            }
        else:
            values = values[len(values) // 2]
            keys |= {
                "scale": scale[1:],
                "translate": (top, right + gap),
                "units": [UM] * values.ndim,
            }
        self._show(frame, PSF, channel, values, keys)
        self._viewer.fit_to_view()

    def wavefront(self, frame: Frame, channel: int, waves: Floats) -> None:
        """Shows the wavefront to the left of the input."""
        (top, left), (bottom, _), gap = self._bounds(frame)
        size, most = (bottom - top) / 2, float(f"{np.nanmax(np.abs(waves)):.2g}")
        keys = {
            "colormap": {**DIVERGING, "nan_color": "transparent"},
            "contrast_limits": (-most, most),
            "scale": np.divide(size, waves.shape),
            "translate": (top, left - gap - size),
            "units": [UM] * 2,
        }
        self._show(frame, WAVEFRONT, channel, waves.astype(np.float32), keys)
        self._viewer.fit_to_view()

    def _deskew(self, frame: Frame) -> None:
        """Shows the planes where they were recorded, in place of the input's own layers."""
        source = frame.source
        for channel in frame.scene.channels:
            lazy, own = lazy_channel(source.recording, channel), source.layer_of(channel)
            values, keys = frame.arranged(lazy, frame.scene.from_input, 0, channel)
            own.visible = False
            if not is_sheared(keys["affine"][-4:, -4:]):
                keys |= {"contrast_limits": own.contrast_limits}
                self._overlay(frame, DESKEWED, channel, values, keys)
            else:  # It is turned as well, which only the 3-D view can show.
                self.hide(source, DESKEWED)

    def _lenslets(self, frame: Frame) -> None:
        """Draws the borders between a light field's lenslets on its frame."""
        if frame.scene.lenslet_edges is None:
            self.hide(frame.source, LENSLETS)
            return
        rows, columns = frame.scene.lenslet_edges
        height, width = rows[-1] - rows[0], columns[-1] - columns[0]
        lines = [[(y, columns[0]), (0, width)] for y in rows]
        lines += [[(rows[0], x), (height, 0)] for x in columns]
        if (layer := self.layers(frame.source, LENSLETS).get(0)) is None:
            name, style = f"{LENSLETS} ({frame.source.name})", LENSLET_STYLE
            layer = self._viewer.add_vectors(np.array(lines), name=name, units=[UM] * 2, **style)
            self._tags[layer.unique_id] = frame.source.identity, LENSLETS, 0
        keys = frame.placed(frame.scene.from_fitted)
        layer.data, layer.edge_width = np.array(lines), (rows[1] - rows[0]) / 20
        place(layer, {key: last_axes(each, 2) for key, each in keys.items()})

    def _overlay(
        self, frame: Frame, role: str, channel: int, values: Any, keys: Keys, state: str = ""
    ) -> Layer:
        """The first channel covers the input, whose haze would otherwise show through."""
        is_added = "C" not in frame.axes and any(
            other < channel for other in self.layers(frame.source, role)
        )
        keys |= {"colormap": frame.source.layer_of(channel).colormap}
        keys |= {"blending": "additive"} if is_added else {}
        return self._show(frame, role, channel, values, keys, state)

    def _show(
        self, frame: Frame, role: str, channel: int, values: Any, keys: Keys, state: str = ""
    ) -> Layer:
        """Adds a layer, or gives new data to the one that has this role and brings it back."""
        channels, layers = frame.source.recording.channels, self._viewer.layers
        which = f": {channels[channel].name or f'channel {channel}'}" if len(channels) > 1 else ""
        name = f"{role}{state}{which} ({frame.source.name})"
        layer = self.layers(frame.source, role).get(channel)
        if layer is not None and layer.ndim != values.ndim:
            layers.remove(layer)
        if layer is None or layer not in layers:
            keys = {"blending": "translucent_no_depth", "metadata": {ROLE: role}, **keys}
            layer = self._viewer.add_image(values, name=name, rgb=False, **keys)
            self._tags[layer.unique_id] = frame.source.identity, role, channel
        else:
            if not layer.visible:  # First, as napari keeps a hidden layer's old extent.
                layer.visible = True
                layers.move(layers.index(layer), len(layers))
            layer.data, layer.name = values, name
            place(layer, keys)
            layer.contrast_limits = keys["contrast_limits"]
        low, high = layer.contrast_limits
        layer.contrast_limits_range = min(HEADROOM * low, 0), max(HEADROOM * high, high)
        return layer

    def _bounds(self, frame: Frame) -> tuple[Floats, Floats, float]:
        """The input's corners in y and x, and the gap to leave beside it."""
        first, last = frame.source.layers[0].extent.world[:, -2:]
        return first, last, float(GAP * (last[1] - first[1]))


def _arranged(frame: Frame, snapshot: Snapshot) -> tuple[Any, Keys]:
    values = snapshot.values[None]
    return frame.arranged(values, snapshot.to_result, snapshot.time, snapshot.channel)


def _result_limits(values: Floats) -> tuple[float, float]:
    """From 0, as a result has no background. Tiles that have not begun have no say."""
    sample = thinned(values)
    return 0.0, max(contrast_limits(sample[sample != 0])[1], np.finfo(np.float32).tiny.item())
