import numpy as np
import pytest

import refocal
from refocal import half_width, read_volume, widths_um
from refocal_psf import Measured

EM = {"name": "rl", "iterations": 30}
CONFOCAL = {"name": "confocal", "excitation_nm": 488, "pinhole_au": 1}
BEADS = {
    "bead-air.tif": (np.s_[:, 104:152, 107:155], (0.3, 0.13, 0.13), (0.85, 1, 520)),
    "bead-water.tif": (np.s_[:, 38:86, 38:86], (0.3, 0.0905, 0.0905), (1.1, 1.333, 605)),
    "bead-field.ome.tif": (np.s_[:, 152:200, 221:269], None, (0.95, 1, 520)),
    "confocal-beads.tif": (np.s_[12:36, 62:102, 56:96], None, (1.4, 1.518, 520)),
}
"""One bead's voxels, the voxel size where the file lacks it, and NA, index and wavelength."""


# A computed PSF leaves the real lens's own faults, which one axis may have most of.
@pytest.mark.parametrize(("kind", "most"), [("measured", 0.7), ("computed", 1)])
@pytest.mark.parametrize("name", BEADS)
def test_real_beads_shrink(data, name, kind, most):
    crop, voxel, (na, index, emission_nm) = BEADS[name]
    stack, stated = read_volume(data / "stacks" / name)
    microscope = Measured(path=data / "stacks" / name, voxel_um=voxel)
    if kind == "computed":
        microscope = CONFOCAL if "confocal" in name else {"name": "widefield"}
        microscope = microscope | {"na": na, "emission_nm": emission_nm}
        microscope |= {"immersion_index": index, "sample_index": index}
    voxel = voxel or stated
    volume = refocal.restore(stack[crop], microscope=microscope, voxel_um=voxel, solver=EM).volume
    before, after = widths_um(stack[crop] - np.median(stack), voxel), widths_um(volume, voxel)
    print(name, kind, np.round(before, 2), np.round(after, 2))
    assert (np.divide(after, before) < most).all()
    assert np.prod(after) < 0.4 * np.prod(before)


def test_the_real_confocal_lines_are_sharper_with_the_psf_of_the_real_beads(data):
    stack, voxel = read_volume(data / "stacks/confocal-lines.tif")
    psf = Measured(path=data / "stacks/confocal-beads.tif")
    volume = refocal.restore(stack, microscope=psf, voxel_um=voxel, solver=EM, background=1).volume

    def width_and_dip(lines):
        profile = lines.sum(axis=(0, 1))
        profile -= profile.min()
        width = half_width(profile, int(profile[:55].argmax())) * voxel[2]
        return width, 1 - profile[72:80].min() / min(profile[60:76].max(), profile[76:92].max())

    (wide, shallow), (narrow, deep) = width_and_dip(stack), width_and_dip(volume)
    print(f"width {wide:.2f} to {narrow:.2f} um, dip {shallow:.0%} to {deep:.0%}")
    assert narrow < 0.5 * wide
    assert shallow < 0.3 and deep > 0.7
