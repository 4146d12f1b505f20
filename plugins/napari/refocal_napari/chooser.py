"""Choosing the image: a layer, a file, or another position of that file."""

from pathlib import Path
from typing import Any

from napari.layers import Image
from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QComboBox, QGridLayout, QPushButton, QSizePolicy, QWidget

import refocal
from refocal_napari.display import ROLE
from refocal_napari.inputs import Input, Layer, mark_of
from refocal_napari.reader import position_layers


class Chooser(QWidget):
    """It takes up each image that is added to the viewer."""

    changed = Signal()

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer = viewer
        self._listed: list[Layer] = []
        self.images, self.positions, self.open_button = (
            QComboBox(),
            QComboBox(),
            QPushButton("Open…"),
        )
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.addWidget(self.images, 0, 0)
        grid.addWidget(self.open_button, 0, 1)
        grid.addWidget(self.positions, 1, 0, 1, 2)
        grid.setColumnStretch(0, 1)
        for box in self.images, self.positions:
            box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.images.setPlaceholderText("Drop an image here")
        self.images.currentIndexChanged.connect(self.changed)
        self.positions.hide()
        # A file's layers come one by one, and are listed once they are all there.
        self._settling = timer = QTimer(self)
        timer.setSingleShot(True)
        timer.timeout.connect(self.relist)
        events = viewer.layers.events
        emitters = events.inserted, events.removed, events.renamed

        def relist_soon(_: object) -> None:
            timer.start(0)

        for emitter in emitters:
            emitter.connect(relist_soon)
        self.destroyed.connect(lambda: [each.disconnect(relist_soon) for each in emitters])

    @property
    def layer(self) -> Layer:
        index = self.images.currentIndex()
        return self._listed[index] if index >= 0 else None

    def relist(self, wanted: Layer = None) -> None:
        images = [e for e in self._viewer.layers if isinstance(e, Image) and ROLE not in e.metadata]
        new = [each for each in images if each not in self._listed and each.visible]
        selected = [] if self._listed else [self._viewer.layers.selection.active]
        before, wishes = self.layer, [wanted, *selected, *new, self.layer, *images]
        chosen = next((each for each in wishes if each in images), None)
        self.images.blockSignals(True)
        self.images.clear()
        self.images.addItems([each.name for each in images])
        self._listed = images
        self.images.setCurrentIndex(-1 if chosen is None else images.index(chosen))
        self.images.blockSignals(False)
        if chosen is not before:
            self.changed.emit()

    def show_positions(self, source: Input | None) -> None:
        positions = source.positions if source else ()
        self.positions.clear()
        self.positions.addItems([f"Position {n} {each.name}" for n, each in enumerate(positions)])
        self.positions.setCurrentIndex(source.position if source else -1)
        self.positions.setVisible(len(positions) > 1)

    def open(self, path: Path, position: int = 0, axes: str | None = None) -> None:
        """Shows one position of a file, and chooses it. Its layers with other axes are closed."""
        positions = refocal.open_positions(path, axes)
        if position >= len(positions):
            raise refocal.RefocalError(f"{path} has no position {position}. They count from 0.")
        own = []
        for layer in list(self._viewer.layers):
            if (mark := mark_of(layer)) and mark.path == path:
                layer.visible = mark.position == position
                if mark.axes != axes:
                    self._viewer.layers.remove(layer)
                elif layer.visible:
                    own.append(layer)
        if not own:
            layers = position_layers(path, positions, position, axes)
            own = [self._viewer.add_image(data, **keys) for data, keys, _ in layers]
            self._viewer.reset_view()
        self.relist(own[0])
