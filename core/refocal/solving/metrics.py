"""How far an estimate is from the truth. Both are NumPy volumes on one grid."""

import numpy as np

from refocal.model.geometry import Floats

SMOOTHING_UM = (0.2, 0.08, 0.08)
"""About what a 1.4 NA objective resolves, as a Gaussian's sigma along z, y and x."""
SMOOTHING_VOXELS = 0.8
"""The least sigma, in voxels. With less, a point's position in its voxel would count as error."""
ESTIMATE_FLOOR = 1e-12
"""The least estimate, relative to the truth's peak. At 0 the I-divergence is infinite."""


def relative_error(estimate: Floats, truth: Floats) -> float:
    """The L2 distance, over the truth's L2 norm."""
    truth = truth.astype(np.float64)
    return float(np.sqrt(np.square(estimate - truth).sum() / np.square(truth).sum()))


def i_divergence(estimate: Floats, truth: Floats) -> float:
    """Csiszar's discrepancy, in the volumes' units (Preza and Conchello, Eq. 14)."""
    lit = truth > 0
    true = truth[lit].astype(np.float64)
    found = np.maximum(estimate[lit], ESTIMATE_FLOOR * true.max())
    light = np.maximum(estimate, 0).sum(dtype=np.float64)
    return float((true * np.log(true / found)).sum() + light - true.sum())


def smoothed_error(
    estimate: Floats,
    truth: Floats,
    voxel_um: tuple[float, float, float],
    sigma_um: tuple[float, float, float] | None = None,
) -> float:
    """The relative error after smoothing both volumes and giving the estimate its best gain.

    It forgives detail that no method could recover, and it can score a raw image too.
    """
    from scipy.ndimage import gaussian_filter

    sigma = np.abs(np.divide(sigma_um or SMOOTHING_UM, voxel_um))
    if sigma_um is None:
        sigma = np.maximum(sigma, SMOOTHING_VOXELS)
    found, true = (gaussian_filter(volume, sigma, output=float) for volume in (estimate, truth))
    power = np.vdot(found, found)
    return relative_error(found * (np.vdot(found, true) / power if power else 0.0), true)
