"""One plane's PSF, as a short sum of products of one function of y and the same function of x."""

import math

import numpy as np
import scipy

from refocal import Floats, LightFieldPsf, cached

METHOD = 2
"""Part of the cache's key. Raise it with any change to the numbers, in the PSF model too."""
RANK_TOLERANCE = 2e-3
FIRST_SKETCH = 96

ImageBlocks = dict[tuple[int, int], Floats]


def plane_kernel(psf: LightFieldPsf, z_um: float, depth_um: float) -> tuple[Floats, Floats]:
    """The weights w and the terms f of the plane at `z_um`, in a Hann window of `depth_um` a side.

    An emitter at (positions[i], positions[j]) has the image sum(w * outer(f[i], f[j])). The terms
    have axes (term, position, sample), with the emitter above the middle sample.
    """
    key = (METHOD, type(psf).__module__, psf, z_um, depth_um)
    arrays = cached("light-field", key, lambda: _factorise(_images(psf, z_um, depth_um)))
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


def _factorise(blocks: ImageBlocks) -> dict[str, Floats]:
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
        kept = rising[dropped > RANK_TOLERANCE**2]
        if len(kept) <= 0.8 * sketch or sketch == positions * size:
            factors = (basis @ vectors[:, kept]).T.reshape(-1, positions, size)
            return {"weights": values[kept], "factors": factors}
        sketch *= 2
