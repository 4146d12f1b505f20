"""Times and scores the Fourier light field, on frames from the tests' wave-optics simulation.

python benchmarks/fourier_light_field.py [PART ...] [--json FILE]
"""

import sys
import time
from pathlib import Path

import numpy as np
import scipy.fft
import tifffile
from harness import DEVICE, main, run

import refocal

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from fourier_optics import Microscope, recorded

BEADS = 20
PSF_PHOTONS, BEAD_PHOTONS = 1e5, 2e4
ITERATIONS = 12


def plain_richardson_lucy(frame, psf):
    """Steps on whole frames in float32: stored transfer functions, real FFTs of a fast size with
    no padding against wrapping, one transform for the sum over depth, and refocal's threads."""
    shape = [scipy.fft.next_fast_len(size, real=True) for size in frame.shape]
    padding = [(0, whole - size) for whole, size in zip(shape, frame.shape, strict=True)]
    data = np.pad(frame.astype(np.float32), padding)
    psf = np.pad(psf / psf.sum(axis=(1, 2), keepdims=True), [(0, 0), *padding])
    transfer = scipy.fft.rfft2(np.roll(psf, [-(size // 2) for size in frame.shape], (1, 2)))
    conjugate, volume = transfer.conj(), np.ones(psf.shape, np.float32)
    with scipy.fft.set_workers(refocal.cpu().threads):
        while True:
            spectra = scipy.fft.rfft2(volume)
            spectra *= transfer
            predicted = scipy.fft.irfft2(spectra.sum(axis=0), shape)
            np.multiply(conjugate, scipy.fft.rfft2(data / np.maximum(predicted, 1e-6)), spectra)
            volume *= scipy.fft.irfft2(spectra, shape, overwrite_x=True)
            yield volume


def iteration(folder):
    """Milliseconds for one iteration, and their share of plain Richardson-Lucy's."""
    deep = tuple(range(-20, 21))
    figures = {}
    for microscope in (
        Microscope("seven", 100.3),
        Microscope("seven", 165.2),
        Microscope("seven", 330.4, depths_um=deep),
        Microscope("nineteen", 100.3),
        Microscope("three", 228.6),
    ):
        psf = microscope.psf()
        frame = recorded(BEAD_PHOTONS * microscope.frame(microscope.beads(4)))
        steps = plain_richardson_lucy(frame, psf)
        plain = np.diff([(next(steps), time.perf_counter())[1] for _ in range(ITERATIONS)]).min()
        del steps
        row = {"plain": 1000 * plain}
        keys = microscope.keys(recorded(PSF_PHOTONS * psf, seed=1)) | {"device": DEVICE}
        for solver in {"name": "rl"}, {"name": "map", "weight": 0.001}:
            result = refocal.restore(frame, solver=solver | {"iterations": ITERATIONS}, **keys)
            own = np.diff(result.history["seconds"]).min()
            row |= {solver["name"]: 1000 * own, f"{solver['name']} share": own / plain}
        figures[f"{microscope.layout} views, {' x '.join(map(str, psf.shape))}"] = row
    return figures


def beads(folder):
    """The smoothed error of default runs, by layout and photons from the PSF's bead and each."""
    usual = PSF_PHOTONS, BEAD_PHOTONS
    others = [(1e5, 5e5), (1e5, 5e3), (1e5, 2e3), (2e4, 2e4), (5e3, 2e4)]
    figures = {}
    for layout in "three", "four", "six", "seven", "nine", "nineteen":
        microscope = Microscope(layout)
        psf, truth = microscope.psf(), microscope.beads(BEADS)
        light = microscope.frame(truth)
        for psf_photons, photons in [usual, *others * (layout == "seven")]:
            keys = microscope.keys(recorded(psf_photons * psf, seed=1))
            result = refocal.restore(recorded(photons * light), device=DEVICE, **keys)
            figures[f"{layout}, {psf_photons:g}, {photons:g}"] = microscope.error(result, truth)
    return figures


def series(folder):
    """Whole runs of 5 iterations on series of two lengths."""
    microscope = Microscope("seven", 165.2)
    light = BEAD_PHOTONS * microscope.frame(microscope.beads(BEADS))
    tifffile.imwrite(folder / "psf.tif", recorded(PSF_PHOTONS * microscope.psf()))
    keys, figures = microscope.keys("psf.tif"), {}
    given = {"path": "series.tif", "voxel_um": keys.pop("voxel_um")}
    for count in 8, 8, 80:  # The first run compiles.
        frames = np.array([recorded(light, seed) for seed in range(count)])
        tifffile.imwrite(folder / "series.tif", frames)
        cost, _ = run(folder, keys | {"input": given, "solver": {"name": "rl", "iterations": 5}})
        figures[f"{count} frames"] = cost._asdict()
    return figures


if __name__ == "__main__":
    main(__doc__.splitlines()[0], iteration, beads, series)
