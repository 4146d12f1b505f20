"""The one widget: the image, its form, and the panel of runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from napari.qt.threading import create_worker
from qtpy.QtCore import QEvent, Qt, QTimer
from qtpy.QtWidgets import QFileDialog, QFrame, QScrollArea, QVBoxLayout, QWidget

import refocal
from refocal import Recipe, RefocalError
from refocal_napari import recipes
from refocal_napari.chooser import Chooser
from refocal_napari.fields import AXES, Field, chosen_microscope, form_fields
from refocal_napari.form import MISTAKE_STYLE, WARNING_STYLE, Form, plain_label, show_text
from refocal_napari.inputs import Input, input_of, mark_of
from refocal_napari.recipes import BLANK, ELSEWHERE
from refocal_napari.runs import Runs

AXES_FIELD = Field(AXES, "axes", "The layer's axes, such as TZYX.", is_required=True)
OF_ONE_FILE = ("input", "channels", "output", "truth")
RECIPE_FILES = "Recipes (*.yaml *.yml)"
TYPING_MS = 400
"""The pause in typing after which the form is checked."""
LEAST_WIDTH = 360


class RefocalWidget(QWidget):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari's proxy wraps each layer anew, so that none would be the same twice.
        self._viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.source: Input | None = None
        self._loaded: list[str] = []
        """The keys of a loaded recipe that the form does not offer."""
        self._with_geometry: object = None
        """The input and the form for which lenslets or a skew were last drawn."""
        self.chooser, self.form, self.runs = Chooser(self._viewer), Form(), Runs(self._viewer)
        self.mistake = plain_label(MISTAKE_STYLE)
        self.file_notes = plain_label(WARNING_STYLE)
        self._scroll = QScrollArea()
        self._lay_out()
        self._typing = QTimer(self)
        self._typing.setSingleShot(True)
        self._typing.setInterval(TYPING_MS)
        self._typing.timeout.connect(self._after_typing)
        self.form.edited.connect(self._typing.start)
        self.form.edited.connect(self.runs.outdate)
        self.chooser.changed.connect(self._take_layer)
        self.chooser.positions.activated.connect(self._open_position)
        self.runs.failed.connect(self._show_failure)
        worker = self.runs.worker
        self.destroyed.connect(lambda: worker.close())
        self._connect_buttons()
        self.chooser.relist()

    def open(self, path: str | Path) -> None:
        """Opens an image, or loads a recipe."""
        if Path(path).suffix.lower() in recipes.SUFFIXES:
            self.load_recipe(path)
            return
        with self._showing_mistakes():
            self.chooser.open(Path(path).absolute())

    def preview(self) -> None:
        with self._showing_mistakes():
            if (recipe := self._ready()) and self.source:
                has_planes = "Z" in chosen_microscope(self.source, self.form.typed).frame_axes
                self.runs.preview(self.source, recipe, has_planes)

    def run(self) -> None:
        with self._showing_mistakes():
            if (recipe := self._ready()) and self.source:
                self.runs.run(self.source, recipe)

    def run_on_folder(self, folder: str | Path) -> None:
        with self._showing_mistakes():
            if self._ready() and self.source:
                recipe = recipes.for_folder(self.source, self.form.typed, Path(folder).absolute())
                self.runs.run_folder(self.source, recipe)

    def save_recipe(self, path: str | Path) -> None:
        with self._showing_mistakes():
            if (recipe := self._ready()) and self.source:
                path = recipes.file_name(Path(path).absolute())
                done = f"Saved {path}. To repeat it: refocal run {path.name}"
                save = partial(recipes.save, self.source, recipe, path)
                if self.source.path:
                    save()
                    show_text(self.runs.status, done)
                    return
                show_text(self.runs.status, "Saving the layer's pixels beside the recipe.")
                listeners = {
                    "returned": lambda _: show_text(self.runs.status, done),
                    "errored": lambda error: self._show({ELSEWHERE: str(error)}),
                }
                create_worker(save, _connect=listeners)

    def load_recipe(self, path: str | Path) -> None:
        """Fills the form. The recipe's image is opened, unless it is a pattern or is gone."""
        with self._showing_mistakes():
            recipe = refocal.load_recipe(path)
            if recipe.is_comparison:
                raise RefocalError(f"{path} is a comparison. Give it to `refocal compare`.")
            given = recipe.input
            if given.path and given.path.exists():
                self.chooser.open(given.path, (given.positions or (0,))[0], given.axes)
            if not self.source:
                raise RefocalError(f"Open an image first: {path} names none that is there.")
            keys = recipes.given_keys(recipe, len(self.source.recording.channels))
            offered = {field.key for field in form_fields(self.source, recipes.as_typed(keys))}
            self.form.fill(recipes.as_typed(keys, whole=offered))
            self._loaded = [key for key in self.form.texts if key not in offered]
            self._after_typing()
            show_text(self.runs.status, f"Loaded {Path(path).name}.")

    def changeEvent(self, event: Any) -> None:
        """napari takes a widget out of its dock when that is closed, and does not destroy it."""
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.runs.cancel(for_good=True)
        super().changeEvent(event)

    def dragEnterEvent(self, event: Any) -> None:
        if any(url.isLocalFile() for url in event.mimeData().urls()):
            event.acceptProposedAction()

    def dropEvent(self, event: Any) -> None:
        for url in event.mimeData().urls():
            self.open(url.toLocalFile())

    def _lay_out(self) -> None:
        page, scroll = QWidget(), self._scroll
        inner, outer = QVBoxLayout(page), QVBoxLayout(self)
        inner.setContentsMargins(0, 0, 4, 0)
        inner.addWidget(self.file_notes)
        inner.addWidget(self.form)
        inner.addStretch()
        inner.addWidget(self.runs.warnings)
        inner.addWidget(self.runs.notes)
        scroll.setWidget(page)
        scroll.setWidgetResizable(True)
        scroll.setFrameShape(QFrame.Shape.NoFrame)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        outer.addWidget(self.chooser)
        outer.addWidget(scroll, stretch=1)
        outer.addWidget(self.mistake)
        outer.addWidget(self.runs)
        self.mistake.hide()
        self.setMinimumWidth(LEAST_WIDTH)
        self.setAcceptDrops(True)

    def _connect_buttons(self) -> None:
        def start() -> str:
            return str(self.source.path.parent) if self.source and self.source.path else ""

        def asking(act: Callable[[str], None], ask: Callable[[], str]) -> Callable[[], object]:
            return lambda: act(path) if (path := ask()) else None

        def to_open(title: str, kinds: str = "") -> str:
            return QFileDialog.getOpenFileName(self, title, start(), kinds)[0]

        def to_save() -> str:
            name = str(Path(start(), f"{self.source.name}.yaml")) if self.source else ""
            return QFileDialog.getSaveFileName(self, "Save recipe", name, RECIPE_FILES)[0]

        actions: dict[str, Callable[[], object]] = {
            "Draw box": lambda: self.runs.box.draw(self.source) if self.source else None,
            "Preview": self.preview,
            "Run": self.run,
            "Load recipe…": asking(self.load_recipe, lambda: to_open("Load recipe", RECIPE_FILES)),
            "Save recipe…": asking(self.save_recipe, to_save),
            "Run on folder…": asking(
                self.run_on_folder,
                lambda: QFileDialog.getExistingDirectory(self, "Run on folder", start()),
            ),
        }
        for title, action in actions.items():
            self.runs.buttons[title].clicked.connect(action)
        self.chooser.open_button.clicked.connect(asking(self.open, lambda: to_open("Open image")))

    def _take_layer(self) -> None:
        """What was typed is kept, but for what described another file or what this one states."""
        layer, earlier, texts = self.chooser.layer, self.source, dict(self.form.texts)
        texts.pop(AXES, None)
        mark = None if layer is None else mark_of(layer)
        self.form.texts = {AXES: mark.axes} if mark and mark.axes else {}
        with suppress(RefocalError):  # The check shows it.
            source = self._input()
            if source and not (earlier and earlier.path and earlier.path == source.path):
                own = tuple(f"{key}." for key in (*OF_ONE_FILE, *source.recording.metadata_for(0)))
                texts = {key: text for key, text in texts.items() if not f"{key}.".startswith(own)}
        self.form.fill(texts | self.form.texts)
        self._loaded = [key for key in self._loaded if key in texts]
        self._after_typing()
        self.runs.forget_others(self.source)

    def _open_position(self, position: int) -> None:
        with self._showing_mistakes():
            if self.source and self.source.path:
                self.chooser.open(self.source.path, position, self.form.texts.get(AXES))

    def _after_typing(self) -> None:
        if self._check() or not self.source or self.runs.is_busy:
            return
        source, typed = self.source, self.form.typed
        skew = self.form.rows["input.skew"].editor.text().strip()
        is_skewed = skew.startswith("{") or "input.skew" in source.recording.metadata
        if is_skewed or issubclass(chosen_microscope(source, typed), refocal.LightFieldPsf):
            state = source.identity, {k: v for k, v in typed.items() if not k.startswith("solver.")}
            if state != self._with_geometry:
                self._with_geometry = state
                self.runs.show_geometry(source, recipes.recipe_of(source, typed))

    def _check(self, insists: bool = False) -> dict[str, str]:
        """Brings the form up to date, and returns its mistakes. Blanks show if it `insists`."""
        self._typing.stop()
        try:
            self.source = self._input()
        except RefocalError as error:
            layer = self.chooser.layer
            # Half-typed axes leave the form as it is.
            if not (self.source and layer in self.source.layers and AXES in self.form.texts):
                self.source = None
                self.form.show_fields([] if layer.rgb else [AXES_FIELD])
            mistakes = recipes.by_field(str(error), self.form.rows)
        else:
            fields = form_fields(self.source, self.form.texts) if self.source else []
            self.form.show_fields(fields, self._loaded if self.source else ())
            if self.source:
                mistakes = recipes.mistakes_in(self.source, self.form.typed, self.form.fields)
            else:
                mistakes = {ELSEWHERE: "Open an image first." if insists else BLANK}
        self.chooser.show_positions(self.source)
        show_text(self.file_notes, "\n".join(self.source.recording.notes) if self.source else "")
        shown = {
            key: text or "This is needed." for key, text in mistakes.items() if text or insists
        }
        self._show(shown)
        return mistakes

    def _input(self) -> Input | None:
        layer, axes = self.chooser.layer, self.form.texts.get(AXES)
        if layer is None:
            return None
        if (mark := mark_of(layer)) and mark.axes != axes:
            self.chooser.blockSignals(True)
            try:
                self.chooser.open(mark.path, mark.position, axes)
            finally:
                self.chooser.blockSignals(False)
        return input_of(self.chooser.layer, self._viewer.layers, axes)

    def _ready(self) -> Recipe | None:
        """The form's recipe, unless something is wrong or missing."""
        self.chooser.relist()
        if self._check(insists=True) or not self.source:
            return None
        return recipes.recipe_of(self.source, self.form.typed)

    def _show(self, mistakes: dict[str, str]) -> None:
        self.form.explain(mistakes)
        show_text(self.mistake, mistakes.get(ELSEWHERE, ""))
        if key := next((key for key in self.form.rows if key in mistakes), None):
            self._scroll.ensureWidgetVisible(self.form.rows[key])

    def _show_failure(self, message: str) -> None:
        self._show(recipes.by_field(message, self.form.rows))

    @contextmanager
    def _showing_mistakes(self) -> Iterator[None]:
        try:
            yield
        except (RefocalError, OSError) as error:
            self._show({ELSEWHERE: str(error)})
