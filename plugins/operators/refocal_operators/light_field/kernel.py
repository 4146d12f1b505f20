"""One plane's PSF, as a short sum of products of one function of y and the same function of x."""

import math
from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from refocal import Floats, LightFieldPsf, cached

METHOD = 3
"""Part of the cache's key. Raise it with any change to the numbers, in the PSF model too."""
RANK_TOLERANCE = 2.5e-3
BASIS_TOLERANCE = 0.3 * RANK_TOLERANCE
"""What the basis may miss of the rows that it has seen. It is enough once it misses twice that of
rows that it has not."""
ROWS_AT_ONCE = 96
SKETCH_TOLERANCE, FIRST_SKETCH = 2e-3, 96
"""The rank's tolerance where all rows are computed, and the first number of random probes."""
EVEN_SHARE = 0.1
"""The share of the rows that are drawn regardless of their leverage."""

type ImageBlocks = dict[tuple[int, int], Floats]
type Rows = Callable[[NDArray[np.integer]], Floats]
"""Rows, by number, of the symmetric matrix whose blocks are the images from pairs of positions."""


def plane_kernel(
    psf: LightFieldPsf, z_um: float, depth_um: float, samples_rows: bool = True
) -> tuple[Floats, Floats]:
    """The weights w and the terms f of the plane at `z_um`, in a Hann window of `depth_um` a side.

    An emitter at (positions[i], positions[j]) has the image sum(w * outer(f[i], f[j])). The terms
    have axes (term, position, sample), with the emitter above the middle sample.
    """
    key = (METHOD, type(psf).__module__, psf, z_um, depth_um, samples_rows)

    def compute() -> dict[str, Floats]:
        if not samples_rows:
            return _sketched(_images(psf, z_um, depth_um))
        count, lenslets, steps = _sampling(psf, z_um, depth_um)
        positions, size = emitter_positions(count), lenslets * psf.samples
        rows = psf.image_rows(z_um, positions, lenslets) if steps == 1 else None
        rows = rows or _rows_of(_images(psf, z_um, depth_um), count, size)
        weights, terms = _factorise(rows, count * size)
        return {"weights": weights, "factors": terms.reshape(-1, count, size)}

    arrays = cached("light-field", key, compute)
    return arrays["weights"], arrays["factors"]


def emitter_positions(count: int) -> Floats:
    """Even positions across half a lenslet. The other half is its mirror image."""
    return (np.arange(count) + 0.5) / (2 * count)


def scratch_bytes(psf: LightFieldPsf, z_um: float, depth_um: float) -> int:
    """What computing a plane's kernel holds at its peak: its images, and one in the making."""
    positions, lenslets, _ = _sampling(psf, z_um, depth_um)
    return 4 * (positions * (positions + 1) // 2 + 8) * (lenslets * psf.samples) ** 2


def _sampling(psf: LightFieldPsf, z_um: float, depth_um: float) -> tuple[int, int, int]:
    """Emitters across half a lenslet, lenslets across their images, and steps to a voxel's end."""
    band = psf.band(math.copysign(max(abs(z_um) - depth_um, 0), z_um))
    support = max(psf.reach(z_um - depth_um), psf.reach(z_um + depth_um))
    steps = 1 + math.ceil(2 * band * max(support - psf.reach(z_um), 0))
    return math.ceil(band), scipy.fft.next_fast_len(math.ceil(2 * support)), steps


def _images(psf: LightFieldPsf, z_um: float, depth_um: float) -> ImageBlocks:
    """The images from an eighth of a lenslet, whose transposes are those from the next eighth."""
    count, lenslets, steps = _sampling(psf, z_um, depth_um)
    positions = emitter_positions(count)
    pairs = [(i, j) for i in range(len(positions)) for j in range(i + 1)]
    offsets = [(positions[i], positions[j]) for i, j in pairs]
    blocks: ImageBlocks = {}
    for step in range(1 - steps, steps):
        share = math.cos(math.pi / 2 * step / steps) ** 2 / steps
        images = psf.images(z_um + depth_um * step / steps, offsets, lenslets)
        for pair, image in zip(pairs, images, strict=True):
            blocks[pair] = image * share + blocks[pair] if pair in blocks else image * share
    return blocks


def _rows_of(blocks: ImageBlocks, count: int, size: int) -> Rows:
    def rows(numbers: NDArray[np.integer]) -> Floats:
        position, row = np.divmod(numbers, size)
        values = np.empty((len(numbers), count, size), np.float32)
        for (i, j), block in blocks.items():
            values[position == j, i] = block.T[row[position == j]]
            values[position == i, j] = block[row[position == i]]
        return values.reshape(len(numbers), -1)

    return rows


def _factorise(rows: Rows, size: int) -> tuple[Floats, Floats]:
    """The leading eigenvalues and eigenvectors of a symmetric matrix, from a few of its rows.

    Rows are drawn by their leverage in the basis so far, which grows until it spans new rows too.
    """
    random, chances = np.random.default_rng(0), np.ones(size)
    basis, is_new = np.empty((0, size), np.float32), np.ones(size, bool)
    numbers, drawn, light = [], [], 0.0
    while is_new.any():
        shares = is_new * chances / chances[is_new].sum()
        draws = (np.arange(ROWS_AT_ONCE) + random.random(ROWS_AT_ONCE)) / ROWS_AT_ONCE
        numbers.append(np.unique(np.searchsorted(np.cumsum(shares), draws).clip(max=size - 1)))
        drawn.append(rows(numbers[-1]))
        is_new[numbers[-1]] = False
        # Each row stands for those that were not drawn.
        odds = np.clip(ROWS_AT_ONCE * shares[numbers[-1], None], 1 / size, 1)
        missed = drawn[-1] / np.sqrt(odds, dtype=np.float32)
        light = max(light, float(np.sum(missed**2)))
        for _ in range(2):  # Once leaves rounding errors along the basis.
            missed -= missed @ basis.T @ basis
        exact = missed.astype(float)
        energies, directions = np.linalg.eigh(exact @ exact.T)
        kept = np.cumsum(energies) > BASIS_TOLERANCE**2 * light
        gained = (directions[:, kept] / np.sqrt(energies[kept])).T @ exact
        basis = np.concatenate([basis, gained], dtype=np.float32)
        leverage = np.sum(basis**2, axis=0, dtype=float)
        chances = leverage + EVEN_SHARE * leverage.mean()
        if energies.sum() < (2 * BASIS_TOLERANCE) ** 2 * light:
            break

    # The matrix is basis.T @ core @ basis, and the core is fitted to the rows.
    every = np.concatenate(numbers)
    seen = basis[:, every] / chances[every]
    projected = np.concatenate([each @ basis.T for each in drawn])
    core = np.linalg.solve(seen @ basis[:, every].T, seen @ projected)
    values, vectors = np.linalg.eigh((core + core.T) / 2)
    rising = np.argsort(np.abs(values))
    needed = rising[np.cumsum(values[rising] ** 2) > RANK_TOLERANCE**2 * np.sum(values**2)]
    return values[needed].astype(np.float32), vectors[:, needed].T.astype(np.float32) @ basis


def _sketched(blocks: ImageBlocks) -> dict[str, Floats]:
    """The leading eigenvectors of the symmetric matrix of these blocks, by a random sketch."""
    positions, size = max(blocks)[0] + 1, len(blocks[0, 0])

    def times(vectors: Floats) -> Floats:
        parts = vectors.reshape(positions, size, -1)
        product = np.zeros_like(parts)
        for (i, j), block in blocks.items():
            product[i] += block @ parts[j]
            if i != j:
                product[j] += block.T @ parts[i]
        return product.reshape(vectors.shape)

    random, sketch = np.random.default_rng(0), FIRST_SKETCH
    while True:
        sketch = min(sketch, positions * size)
        probes = random.standard_normal((positions * size, sketch), np.float32)
        basis = np.linalg.qr(times(probes)).Q
        values, vectors = np.linalg.eigh(basis.T @ times(basis))
        rising = np.argsort(np.abs(values))
        dropped = np.cumsum(values[rising] ** 2) / np.sum(values**2)
        kept = rising[dropped > SKETCH_TOLERANCE**2]
        if len(kept) <= 0.8 * sketch or sketch == positions * size:
            factors = (basis @ vectors[:, kept]).T.reshape(-1, positions, size)
            return {"weights": values[kept], "factors": factors}
        sketch *= 2
