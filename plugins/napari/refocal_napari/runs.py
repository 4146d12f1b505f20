"""The panel that previews and runs, with its progress and what there is to see afterwards."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qtpy.QtCore import QTimer, Signal
from qtpy.QtWidgets import QGridLayout, QProgressBar, QPushButton, QWidget

import refocal
from refocal import Headway, Output, Recipe, Scene, Snapshot
from refocal_napari import display, scratch, tasks, wording
from refocal_napari.box import Box
from refocal_napari.display import Display
from refocal_napari.form import NOTE_STYLE, WARNING_STYLE, plain_label, show_text
from refocal_napari.frame import Frame
from refocal_napari.inputs import Input
from refocal_napari.worker import Before, Job, Worker

STEPS = 1000
STALE = display.RESIDUAL, display.PSF, display.WAVEFRONT


@dataclass
class _Run:
    """What a preview or a run has reported so far."""

    source: Input
    role: str
    frame: Frame | None = None
    passes: int = 0
    estimates: dict[int, Snapshot] = field(default_factory=dict)
    """Those that are not yet drawn. A window that falls behind skips all but the newest."""
    residuals: dict[int, Snapshot] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Runs(QWidget):
    failed = Signal(str)

    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self._viewer, self._display = viewer, Display(viewer)
        self.worker, self.box = Worker(), Box(viewer)
        self._run: _Run | None = None
        self.is_busy = False
        self._drawing = QTimer(self)
        self._drawing.setSingleShot(True)
        self._drawing.timeout.connect(self._draw)
        self.buttons: dict[str, QPushButton] = {}
        self.bar, self.status, self.notes = QProgressBar(), plain_label(), plain_label(NOTE_STYLE)
        self.warnings = plain_label(WARNING_STYLE)
        self.bar.setRange(0, STEPS)
        # A clock shows that work goes on. An animated bar would redraw the whole window all the
        # time, which takes a core where there is no graphics card.
        self._clock, self._started = QTimer(self), 0.0
        self._clock.timeout.connect(self._tick)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        for row, titles in enumerate(wording.BUTTONS):
            for column, (title, tip) in enumerate(titles.items()):
                self.buttons[title] = QPushButton(title)
                self.buttons[title].setToolTip(tip)
                grid.addWidget(self.buttons[title], row, column)
        self.buttons["Cancel"] = QPushButton("Cancel")
        grid.addWidget(self.bar, 3, 0, 1, 2)
        grid.addWidget(self.buttons["Cancel"], 3, 2)
        grid.addWidget(self.status, 4, 0, 1, 3)
        self.buttons["Cancel"].clicked.connect(lambda: self.cancel())
        self.buttons["Residual"].clicked.connect(self._show_residual)
        self.buttons["PSF"].clicked.connect(self._show_psf)
        self.buttons["Wavefront"].clicked.connect(self._show_wavefront)
        self._set_busy(False, "")

    def preview(self, source: Input, recipe: Recipe, has_planes: bool) -> None:
        box = self.box.spans(source, has_planes)
        self._display.hide(source, display.PREVIEW, *STALE)
        recipe, before = scratch.with_file(source, recipe)
        self._start(_Run(source, display.PREVIEW), refocal.preview, (recipe, box), before)

    def run(self, source: Input, recipe: Recipe) -> None:
        has_place = recipe.output or (source.path and os.access(source.path.parent, os.W_OK))
        if not has_place:
            recipe = recipe.but(output=scratch.folder_of(source) / "restored.ome.tif")
        recipe, before = scratch.with_file(
            source, recipe.but(output=recipe.output or source.output)
        )
        self._display.hide(source, display.RESTORED, *STALE)
        # A layer may have changed since its temporary result was written.
        task = partial(refocal.run, overwrite=not has_place)
        self._start(_Run(source, display.RESTORED), task, (recipe,), before)

    def run_folder(self, source: Input, recipe: Recipe) -> None:
        self._start(_Run(source, ""), refocal.run, (recipe,), lambda _: None)

    def show_geometry(self, source: Input, recipe: Recipe) -> None:
        """Shows a light field's lenslets, or deskews a scan, from work in the background."""

        def show(scene: Scene) -> None:
            if not self.is_busy:
                self._begin(Frame(source, scene))

        recipe, before = scratch.with_file(source, recipe)
        job = Job(tasks.nominal_scene, (recipe,), before, done=show, failed=self.failed.emit)
        self.worker.submit(job)

    def cancel(self, *, for_good: bool = False) -> None:
        """Ends the work. Unless it is `for_good`, another process gets ready for the next."""
        self.worker.close()
        if not for_good:
            self.worker.warm_up()
        self._set_busy(False, "Cancelled." * self.is_busy)

    def forget_others(self, source: Input | None) -> None:
        """Clears what is said of the last run, if that was of another input."""
        is_own = source and self._run and source.identity == self._run.source.identity
        if not (is_own or self.is_busy):
            self._run = None
            self._set_busy(False, "")
            self._clear_notes()

    def outdate(self) -> None:
        """Takes back what is said of a preview, as its form has changed."""
        if self.status.text() == wording.PREVIEWED:
            show_text(self.status, wording.OUTDATED)

    def _clear_notes(self) -> None:
        show_text(self.notes, "")
        show_text(self.warnings, "")

    def _start(self, run: _Run, task: Callable[..., Any], arguments: Any, before: Before) -> None:
        self._run = run
        hear, finish = partial(self._hear, run), partial(self._finish, run)
        self.worker.submit(Job(task, arguments, before, hear, finish, self._fail))
        self._set_busy(
            True, wording.STARTING if run.role == display.PREVIEW else wording.ESTIMATING
        )
        self._clear_notes()

    def _hear(self, run: _Run, news: Scene | Headway | Snapshot | Output | str) -> None:
        match news:
            case Scene():
                self._draw()
                run.passes += 1
                run.residuals.clear()
                name = run.source.name if run.role else news.path.name
                show_text(self.status, wording.solving(run.role, run.passes, name))
                if run.role:
                    run.frame = Frame(run.source, news)
                    self._begin(run.frame)
                    show_text(self.notes, wording.notes(news, run.source.recording.notes))
            case Headway(share=1) if (run.role, run.passes) == (display.PREVIEW, 1):
                self._set_busy(True, wording.NOMINAL_SHOWN)
            case Headway():
                self.bar.setValue(round(STEPS * news.share))
            case Snapshot(kind="estimate") if run.frame:
                run.estimates[news.channel] = news
                self._drawing.start(0)
            case Snapshot() if run.frame:
                run.residuals[news.channel] = news
            case Output() if not run.role:
                self._set_busy(True, f"Wrote {news.path.name}. {wording.ESTIMATING}")
            case str() if not news.endswith((*run.source.recording.notes, *run.warnings)):
                run.warnings.append(news)
                show_text(self.warnings, "\n".join(run.warnings[-wording.MOST_WARNINGS :]))

    def _draw(self) -> None:
        run = self._run
        while run and run.frame and run.estimates:
            self._display.estimate(run.frame, run.role, run.estimates.pop(min(run.estimates)))

    def _begin(self, frame: Frame) -> None:
        self._display.begin(frame)
        self.box.follow(frame.source)

    def _finish(self, run: _Run, outputs: list[Output] | None) -> None:
        is_saved = not (outputs and outputs[0].path.is_relative_to(scratch.folder_of(run.source)))
        self._set_busy(False, wording.finished(outputs, is_saved))
        if outputs and run.frame:
            run.estimates.clear()
            self._display.result(run.frame, outputs[0])
        self._draw()

    def _fail(self, message: str) -> None:
        self._set_busy(False, "")
        self.failed.emit(wording.failure(message))

    def _set_busy(self, is_busy: bool, status: str) -> None:
        self.is_busy, run = is_busy, self._run
        show_text(self.status, status)
        self.bar.setValue(0)
        if not is_busy:
            self._clock.stop()
        elif not self._clock.isActive():
            self._started = time.monotonic()
            self._clock.start(1000)
            self._tick()
        self.bar.setVisible(is_busy)
        self.buttons["Cancel"].setVisible(is_busy)
        for title in "Preview", "Run", "Run on folder…", "Load recipe…":
            self.buttons[title].setEnabled(not is_busy)
        for title in "PSF", "Wavefront":
            self.buttons[title].setEnabled(bool(run and run.frame) and not is_busy)
        self.buttons["Residual"].setEnabled(bool(run and run.residuals) and not is_busy)

    def _tick(self) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
        self.bar.setFormat(f"%p%, {minutes}:{seconds:02d}")

    def _in_view(self) -> tuple[_Run, Frame, int]:
        """The last run, and the channel of the selected layer if that was restored."""
        assert self._run
        frame = self._run.frame
        assert frame
        selected, restored = self._viewer.layers.selection.active, list(frame.scene.microscopes)
        for channel in restored:
            own = (self._display.layers(frame.source, role).get(channel) for role in display.ROLES)
            if selected in (frame.source.layer_of(channel), *filter(None, own)):
                return self._run, frame, channel
        return self._run, frame, restored[0]

    def _show_residual(self) -> None:
        run, frame, channel = self._in_view()
        self._display.residual(
            frame, run.residuals.get(channel) or run.residuals[min(run.residuals)]
        )
        show_text(self.status, wording.RESIDUAL)

    def _show_psf(self) -> None:
        _, frame, channel = self._in_view()

        def show(view: refocal.PsfView) -> None:
            self._set_busy(False, wording.psf(view))
            self._display.psf(frame, channel, view)

        self.worker.submit(Job(tasks.psf, (frame.scene, channel), done=show, failed=self._fail))
        self._set_busy(True, "Computing the PSF.")

    def _show_wavefront(self) -> None:
        _, frame, channel = self._in_view()
        if (waves := frame.scene.wavefront(channel)) is not None:
            self._display.wavefront(frame, channel, waves)
        show_text(self.status, wording.wavefront(waves, frame.scene.optics[channel]))
