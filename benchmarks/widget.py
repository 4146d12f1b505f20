"""The napari widget's waits. It needs a screen: xvfb-run python benchmarks/widget.py"""

import time

import numpy as np
import psutil
from harness import OIL, main
from scipy.ndimage import gaussian_filter

import refocal

SHAPE = 64, 512, 512
IDLE_S = 0.5


def preview(folder):
    """Seconds from a click on Preview, for a box of 64 x 128 x 128 in a file of 64 x 512 x 512."""
    import napari
    from qtpy.QtWidgets import QApplication

    random = np.random.default_rng(0)
    light = gaussian_filter(np.float32(2e4) * (random.random(SHAPE, np.float32) < 1e-3), (3, 2, 2))
    refocal.write_volume(folder / "cell.ome.tif", random.poisson(light + 100), (0.24, 0.1, 0.1))
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("refocal")
    [worker] = (each for each in psutil.Process().children() if "serve()" in str(each.cmdline()))
    pauses = [0.0]

    def processor_s():
        return sum(worker.cpu_times()[:2])

    def until(condition):
        while not condition():
            before = time.perf_counter()
            QApplication.processEvents()
            pauses.append(time.perf_counter() - before)
            time.sleep(0.01)
        return time.perf_counter() - started

    started = time.perf_counter()
    viewer.open(folder / "cell.ome.tif", plugin="refocal")
    for key, value in {"name": "widefield", **OIL}.items():
        until(lambda key=key: f"microscope.{key}" in widget.form.rows)
        widget.form.rows[f"microscope.{key}"].editor.setText(str(value))
    spent = -1.0
    while spent < (spent := processor_s()):  # The worker starts while a user fills in the form.
        end = time.perf_counter() + IDLE_S
        until(lambda end=end: time.perf_counter() > end)

    started, pauses[:] = time.perf_counter(), [0.0]
    widget.runs.buttons["Preview"].click()
    figures = {"first_estimate": until(lambda: len(viewer.layers) > 1)}
    figures["worker_processor_to_first_estimate"] = processor_s() - spent
    figures["nominal_pass"] = until(lambda: "This is with" in widget.runs.status.text())
    figures["longest_pause_of_the_window"] = max(pauses)
    started = time.perf_counter()
    widget.runs.buttons["Cancel"].click()
    figures["cancelled_work_ends"] = until(lambda: not worker.is_running())
    viewer.close()
    return figures


if __name__ == "__main__":
    main(__doc__, preview)
