"""Short restorations of the patches, each through the pupil that a vector describes."""

from dataclasses import dataclass

from refocal.estimation.geometry.patches import Patches, Trial
from refocal.estimation.wavefront.terms import as_vector, with_vector
from refocal.model.geometry import Acquisition, Floats
from refocal.model.psf import RadialPsf
from refocal.optics.aberrations import AberratedPsf


@dataclass(frozen=True)
class Trials:
    """The patches, and the stated optics and placement from which a vector departs."""

    patches: Patches
    psf: AberratedPsf
    whole: Acquisition

    @property
    def start(self) -> Floats:
        return as_vector(self.psf, self.whole)

    def model(self, values: Floats) -> tuple[RadialPsf, Acquisition]:
        psf, placed = with_vector(self.psf, self.whole, values)
        return self.patches.near(psf), self.patches.placed(placed)

    def at(self, values: Floats) -> Trial:
        return self.patches.trial(*with_vector(self.psf, self.whole, values))
