"""One real viewer with the widget in it, and a third party's plugin, for all of these tests."""

import gc
import os
import sys
import time

import pytest

from plugging import write_distribution
from refocal.components.registry import installed

PLUGIN = '''
import time
from typing import Literal

import refocal
from pydantic import Field


class Patient(refocal.Solver):
    """Waits."""

    name = "patient"
    pause_s: float = Field(ge=0, description="Between iterations.")
    mood: Literal["calm", "bored"] = "calm"

    def steps(self, problem):
        while True:
            time.sleep(self.pause_s)
            yield refocal.Step(problem.start())


@refocal.hookimpl
def refocal_solvers():
    return [Patient]
'''


class User:
    """Does to the widget what a user would, through its own editors and buttons."""

    def __init__(self, viewer, widget):
        self.viewer, self.widget = viewer, widget
        self.errors = []

    def until(self, condition, limit_s=90):
        from qtpy.QtWidgets import QApplication

        deadline = time.monotonic() + limit_s
        while QApplication.processEvents() or self.errors or not condition():
            if self.errors:
                raise self.errors.pop()
            assert time.monotonic() < deadline, self.widget.runs.status.text()
            time.sleep(0.02)

    def drop(self, path, reader="refocal"):
        layers = self.viewer.open(path, plugin=reader)
        self.until(lambda: self.widget.source and self.widget.source.path == path)
        return layers

    def type(self, texts):
        """Types into each field in turn. A name brings up the fields of its component."""
        for key, text in texts.items():
            self.until(lambda key=key: key in self.widget.form.rows)
            self.widget.form.rows[key].editor.setText(str(text))

    def click(self, title, waits=True):
        self.widget.runs.buttons[title].click()
        self.until(lambda: not (waits and self.widget.runs.is_busy))

    def layer(self, start):
        return next((each for each in self.viewer.layers if each.name.startswith(start)), None)

    @property
    def asked(self):
        return [key for key, row in self.widget.form.rows.items() if row.isVisible()]

    @property
    def mistakes(self):
        labels = {key: row.mistake for key, row in self.widget.form.rows.items()}
        labels[""] = self.widget.mistake
        return {key: label.text() for key, label in labels.items() if label.isVisible()}


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("napari needs a display. Run these tests with .ci/napari")
    site = tmp_path_factory.mktemp("site")
    (site / "patient.py").write_text(PLUGIN)
    write_distribution(site, "patient")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("NAPARI_CONFIG", "")  # The developer's own settings are left alone.
        installed.cache_clear()
        import napari

        viewer = napari.Viewer()
        _, widget = viewer.window.add_plugin_dock_widget("refocal")
        viewer.window.resize(800, 500)  # Drawing in software takes most of these tests' time.
        user = User(viewer, widget)
        # Qt would otherwise abort on an error in a slot.
        patch.setattr(sys, "excepthook", lambda _, error, __: user.errors.append(error))
        gc.freeze()  # napari collects garbage for each layer that is removed.
        yield user
        gc.unfreeze()
        viewer.close()
    installed.cache_clear()


@pytest.fixture
def user(window):
    yield window
    window.viewer.layers.clear()
    window.until(lambda: window.widget.source is None)
    window.widget.form.fill({})
    for title, section in window.widget.form.sections.items():
        section.header.setChecked(title == "Needed")
