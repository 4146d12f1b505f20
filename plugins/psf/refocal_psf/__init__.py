"""The built-in microscopes."""

from refocal import PsfModel, hookimpl
from refocal_psf.fourier.model import FourierLightField
from refocal_psf.light_field.model import LightFieldMicroscope
from refocal_psf.light_sheet import LightSheet
from refocal_psf.measured.model import Measured
from refocal_psf.scanning import Confocal, SpinningDisk, TwoPhoton
from refocal_psf.widefield import Widefield

__all__ = [
    "Confocal",
    "FourierLightField",
    "LightFieldMicroscope",
    "LightSheet",
    "Measured",
    "SpinningDisk",
    "TwoPhoton",
    "Widefield",
]


@hookimpl
def refocal_psf_models() -> list[type[PsfModel]]:
    return [
        Widefield,
        Confocal,
        SpinningDisk,
        TwoPhoton,
        LightSheet,
        Measured,
        LightFieldMicroscope,
        FourierLightField,
    ]
