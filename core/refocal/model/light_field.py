"""The kind of PSF that a microscope with a square array of lenslets has.

Across y and x, lengths are in lenslets and frequencies in cycles per lenslet. Specimen and sensor
share their axes, so nothing is inverted. `z` is the distance in the sample from the native object
plane, which is imaged onto the lenslets; positive is farther from the objective.

A lenslet and its image have to keep the square's eight symmetries.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from refocal.model.geometry import Floats
from refocal.model.psf import PsfModel


class LightFieldPsf(PsfModel):
    """A microscope whose image moves by one lenslet when the specimen does."""

    frame_axes = "YX"
    needs_pixel_size = False

    @property
    @abstractmethod
    def lenslet_um(self) -> float:
        """The lenslets' pitch, in the specimen."""

    @property
    @abstractmethod
    def samples(self) -> int:
        """Samples per lenslet that leave nothing of the light on the sensor aliased. Even."""

    @property
    @abstractmethod
    def pupil_lenslets(self) -> float:
        """The diameter of the disc behind a lenslet, which is 1 where the f-numbers match."""

    @property
    @abstractmethod
    def peak_depth_um(self) -> float:
        """The distance from the native plane beyond which `band_limit_per_um` holds."""

    def with_pupil(self, scale: float) -> Self:
        """The same microscope with a pupil this many times as wide, if the model has one."""
        return self

    @abstractmethod
    def band_limit_per_um(self, z_um: float) -> float:
        """The finest detail that one view resolves, in cycles per um: Broxton et al.'s Eq. 11."""

    @abstractmethod
    def landing(self, z_um: float, pupil_radius: Floats) -> Floats:
        """How far outwards of an emitter its rays meet the lenslets. The pupil's rim is at 1."""

    @abstractmethod
    def reach(self, z_um: float) -> float:
        """The radius of the support: it holds nearly all of the image of an emitter at this z."""

    @abstractmethod
    def band(self, z_um: float) -> float:
        """The frequency in this plane beyond which the image changes by about 0.5% or less."""

    @abstractmethod
    def images(
        self, z_um: float, offsets: Iterable[tuple[float, float]], lenslets: int
    ) -> Iterator[Floats]:
        """The image of an emitter at each (y, x) from a lenslet's centre.

        Each is a square of `lenslets * samples` points, with the emitter above the middle one
        (index size // 2), and holds each point's share of the light that the objective collects.
        """

    def image_rows(
        self, z_um: float, positions: Floats, lenslets: int
    ) -> Callable[[NDArray[np.integer]], Floats] | None:
        """A function that gives chosen rows of `images`, if that is quicker than whole ones.

        The image from (positions[i], positions[j]) is block (i, j) of one symmetric matrix, and
        the function takes row numbers in that matrix.
        """
        return None

    @abstractmethod
    def sheet(self) -> Floats:
        """The image of a uniform plane over one lenslet, with its centre at index samples // 2.

        It is the same at every z, and sums to the share of the light that the lenslets pass.
        """
