"""PSF models. A model declares its kind by the class that it derives from.

`focus` is stage travel from the coverslip into the sample. `depth` is an emitter's true distance
below the coverslip; a negative one lies on the glass side.
"""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from refocal.components.component import Component
from refocal.model.geometry import Acquisition, Floats


@dataclass(frozen=True)
class PsfView:
    """A volume for `refocal psf` to write and draw."""

    name: str
    """Goes into the file's name."""
    title: str
    values: Floats
    voxel_um: tuple[float, float, float]
    widths_um: tuple[float, float, float] | None = None
    """Full widths at half maximum, for a point at the centre. NaN is wider than the volume."""


class PsfModel(Component):
    """A microscope. Its fields are the recipe's `microscope` keys."""

    plugin_hook = "microscope", "refocal_psf_models"
    frame_axes: ClassVar[Literal["ZYX", "YX"]] = "ZYX"
    """The axes of one recorded frame. With YX, the planes of a file are time points."""
    needs_pixel_size: ClassVar[bool] = True
    """Whether the input has to state its pixel size, which some optics imply."""

    def describe(self) -> dict[str, str]:
        """Derived values for `refocal check`, by label."""
        return {}

    def settle(self, acquisition: Acquisition) -> Self:
        """A copy with any keys filled in that follow from the input's sampling."""
        return self


class StackPsf(PsfModel):
    """A microscope that records focal stacks: its blur is the same across y and x."""

    @property
    def varies_with_depth(self) -> bool:
        """Whether the coverslip's position changes the PSF, and so has to be known."""
        return True

    @property
    def is_axially_symmetric(self) -> bool:
        """Whether the PSF is the same on both sides of focus."""
        return False

    @property
    def needs_z_direction(self) -> bool:
        """Whether it matters which way a stack's planes run."""
        return not self.is_axially_symmetric

    @property
    def has_haze(self) -> bool:
        """Whether planes far from focus add much light. One plane is then no optical section."""
        return False

    @property
    def reach_um(self) -> float:
        """How far from the axis there is any light. A free margin need be no wider."""
        return np.inf

    def best_focus_um(self, depth_um: Floats) -> Floats:
        """The focus at which emitters at these depths look sharpest. Smooth and increasing."""
        return depth_um

    def nyquist_um(self) -> tuple[float, float] | None:
        """The widest focus step and pixel that lose nothing, if they are known."""
        return None


class RadialPsf(StackPsf):
    """A depth-variant PSF in polar coordinates. Most are symmetric about the optical axis."""

    @property
    def is_round(self) -> bool:
        """Whether it has that symmetry. If not, it gives `harmonics` of its own."""
        return True

    @property
    @abstractmethod
    def band_limit_per_um(self) -> float:
        """The lateral frequency, in cycles per micrometre, beyond which nothing is passed."""

    @abstractmethod
    def intensity(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        """Light per square micrometre, with axes (focus, depth, radius), from three 1-D arrays.

        The in-focus plane of an unaberrated emitter integrates to 1. Nothing is recentred or
        normalised by depth: the shift and the loss of light both carry information. For a PSF
        that is not round, this is the mean over the azimuth.
        """

    def harmonics(self, focus_um: Floats, depth_um: Floats, radius_um: Floats) -> Floats:
        """The light's Fourier series in the azimuth a, with axes (term, focus, depth, radius).

        The terms are 1, cos a, sin a, cos 2a, sin 2a, ..., and a runs from +x toward +y. Their
        number is odd, and does not depend on the arguments. The first is `intensity`.
        """
        return self.intensity(focus_um, depth_um, radius_um)[None]


class SampledPsf(StackPsf):
    """A PSF of any shape, known as one stack for each of a few depths."""

    @property
    @abstractmethod
    def known_depths_um(self) -> tuple[float, ...]:
        """The depths of the stacks, increasing. Emitters between two are interpolated."""

    @property
    def native_voxel_um(self) -> tuple[float, float, float] | None:
        """The voxel size at which the stacks were recorded, if they were."""
        return None

    @property
    def is_in_input_order(self) -> bool:
        """Whether the stacks' planes run as the input's do, whichever way that is."""
        return False

    @property
    def varies_with_depth(self) -> bool:
        return len(self.known_depths_um) > 1

    @property
    def needs_z_direction(self) -> bool:
        return self.varies_with_depth or not (self.is_in_input_order or self.is_axially_symmetric)

    def shares(self, depths_um: ArrayLike) -> Floats:
        """How much of each stack an emitter at each depth has, with axes (stack, depth)."""
        known, depths = self.known_depths_um, np.asarray(depths_um, float)
        return np.array([np.interp(depths, known, one) for one in np.eye(len(known))])

    @abstractmethod
    def stacks(self, voxel_um: tuple[float, float, float]) -> Floats:
        """Each pixel's share of the light, with axes (depth, focus, y, x), at this voxel size.

        The last three sizes are odd and the emitter is in focus at their centre. Focus increases
        into the sample, unless `is_in_input_order`. The in-focus plane of the first stack
        sums to 1.
        """


class SnapshotPsf(PsfModel):
    """A microscope that records a volume in one frame, through one PSF for each depth.

    The frame is the sum of the specimen's planes, each convolved with its PSF.
    """

    frame_axes = "YX"

    @property
    @abstractmethod
    def depths_um(self) -> tuple[float, ...]:
        """The depths that have a PSF, rising or falling. They are the result's planes."""

    @abstractmethod
    def images(self, pixel_um: tuple[float, float]) -> Sequence[Floats]:
        """Each depth's image of a point on the axis, which is at pixel (rows // 2, columns // 2).

        They have one shape and no negative value, and the brightest sums to 1.
        """

    def field_shape(self, pixel_um: tuple[float, float]) -> tuple[int, int] | None:
        """The pixels that the specimen may fill, around the frame's middle one. None is all."""
        return None

    @property
    def revision(self) -> Hashable:
        """A value that changes when the images do but the keys do not, as a file's date would."""
        return None
