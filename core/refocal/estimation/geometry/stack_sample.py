"""What the geometry and the optics are found on. It is read once, and only if it is needed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from refocal.arrays.device import Device
from refocal.camera.noise import Raw
from refocal.camera.sensor import Sensor
from refocal.estimation.geometry.sampling import upright_shape
from refocal.estimation.samples import brightest_window, brightness
from refocal.model.geometry import Acquisition, Shape, Window
from refocal.model.operator import Operator
from refocal.model.psf import PsfModel, RadialPsf, SampledPsf
from refocal.pipeline.setup import ChannelSetup, Setup
from refocal.pipeline.tiles import within

if TYPE_CHECKING:  # These load much of SciPy.
    from refocal.estimation.geometry.patches import Patches
    from refocal.estimation.geometry.picker import PatchPicker

SIDE = 512
"""The width of the window that is read."""


@dataclass(frozen=True)
class StackSample:
    """One channel's brightest window."""

    operator: Operator[Any]
    psf: PsfModel
    whole: Acquisition
    """As it was given, with None for what is to be found."""
    device: Device
    read: Callable[[], tuple[Raw, Sensor, Shape]]
    """Gives the raw window (z, y, x), its sensor, and where it starts on that."""

    @classmethod
    def of(cls, setup: Setup, channel: ChannelSetup, device: Device) -> StackSample:
        def read() -> tuple[Raw, Sensor, Shape]:
            rows, columns = _window(setup, channel)
            region = slice(None), rows, columns
            frame = setup.recording.read(channel.reference_time, channel.index, region)
            return frame, channel.sensor(setup.acquisition.shape), (0, rows.start, columns.start)

        return cls(setup.operator, channel.psf, setup.acquisition, device, read)

    @cached_property
    def picker(self) -> PatchPicker:
        from refocal.estimation.geometry.picker import PatchPicker
        from refocal.estimation.geometry.search_range import SearchRange

        assert isinstance(self.psf, RadialPsf | SampledPsf)
        return PatchPicker(*self.read(), SearchRange(self.psf, self.whole).detail_px)

    def patches(self, **keys: int) -> Patches:
        """The keys are those of `Patches.pick`."""
        from refocal.estimation.geometry.patches import Patches

        assert isinstance(self.psf, RadialPsf | SampledPsf)
        if self.whole.skew:
            return self._upright_patches(self.psf, keys)
        return Patches.pick(self.operator, self.psf, self.whole, self.picker, self.device, **keys)

    def _upright_patches(self, psf: RadialPsf | SampledPsf, keys: dict[str, int]) -> Patches:
        from refocal.estimation.geometry.patches import Patches
        from refocal.estimation.geometry.search_range import SearchRange
        from refocal.estimation.geometry.upright import UprightPicker

        (frame, sensor, origin), whole = self.read(), self.whole
        shape = upright_shape(psf, whole.cut(slice(None), (slice(SIDE), slice(SIDE))))
        detail_px, shifts = (
            SearchRange(psf, whole).detail_px,
            whole.shifts_um / whole.spacing_um[1:],
        )
        picker = UprightPicker(frame, sensor, origin, detail_px, shifts, shape)
        box = whole.cut(picker.planes).along_axis(psf.best_focus_um)
        patches = Patches.pick(self.operator, psf, box, picker, self.device, **keys)
        skipped = whole.z_sign * float(box.focus_um[0] - whole.focus_um[0])
        lit = tuple(skipped + each for each in patches.lit_um)
        return replace(patches, skipped_um=skipped + patches.skipped_um, lit_um=lit)


type Samples = dict[int, StackSample]
"""By the channel's index."""


def samples_of(setup: Setup, device: Device) -> Samples:
    return {each.index: StackSample.of(setup, each, device) for each in setup.channels}


def _window(setup: Setup, channel: ChannelSetup) -> Window:
    """It may exceed a small crop, which shares its geometry."""
    height, width = (min(SIDE, size) for size in setup.prepared.shape[1:])
    bright = within(setup.window, brightest_window(brightness(channel), (height, width)))

    def widened(span: slice, size: int) -> slice:
        side = min(SIDE, size)
        start = min(max((span.start + span.stop - side) // 2, 0), size - side)
        return slice(start, start + side)

    rows, columns = map(widened, bright, setup.acquisition.shape[1:], strict=True)
    return rows, columns
