"""The settings files of other light-field programs, oLaF and napari-LF, as recipe keys."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refocal.errors import RefocalError
from refocal.io.metadata import Metadata, MetadataValue, number
from refocal.outputs.names import read_keys, section

USUAL_NAMES = ("LFMconfig.yaml", "metadata.txt")
# Each program has one refractive index, for the immersion and the sample alike.
_OLAF = {
    "microscope.magnification": "M",
    "microscope.na": "NA",
    "microscope.immersion_index": "n",
    "microscope.sample_index": "n",
    "microscope.lenslet_pitch_um": "lensPitch",
    "microscope.lenslet_focal_length_um": "fm",
}
_NAPARI_LF = {
    "microscope.magnification": "objective_magnification",
    "microscope.na": "objective_na",
    "microscope.immersion_index": "medium_index",
    "microscope.sample_index": "medium_index",
    "microscope.emission_nm": "center_wavelength",
    "microscope.lenslet_pitch_um": "ulens_pitch",
    "microscope.lenslet_focal_length_um": "ulens_focal_length",
    "operator.supersample": "supersample",
}


@dataclass(frozen=True)
class _Settings:
    path: Path
    keys: Mapping[str, Any]

    def __getitem__(self, name: str) -> float:
        if (value := number(self.keys.get(name))) is None:
            raise RefocalError(f"{self.path}: {name} is missing, or is no number. Give it there.")
        return value

    def entry(self, name: str, value: object = None) -> MetadataValue:
        """A key's number, or a value that follows from it."""
        return MetadataValue(self[name] if value is None else value, f"{name} in {self.path.name}")

    def entries(self, names: Mapping[str, str]) -> Metadata:
        return {key: self.entry(name) for key, name in names.items()}

    def refusal(self, what: str) -> RefocalError:
        return RefocalError(
            f"{self.path}: describes {what}. The light-field microscope has one kind of lenslet, "
            "on a square grid in the image plane, and so cannot restore this recording."
        )


def is_settings(path: Path) -> bool:
    keys = read_keys(path)
    return "lensPitch" in keys or "ulens_pitch" in section(keys, "calibrate")


def imported_settings(path: Path) -> Metadata:
    """The values that a file gives, by recipe key."""
    if not is_settings(path):
        fault = "holds neither program's settings" if path.is_file() else "there is no such file"
        raise RefocalError(
            f"{path}: {fault}. Give the YAML file of oLaF or pyolaf, or napari-LF's metadata.txt."
        )
    keys = read_keys(path)
    if "lensPitch" in keys:
        return _olaf(_Settings(path, keys))
    return _napari_lf(_Settings(path, section(keys, "calibrate")))


def _olaf(settings: _Settings) -> Metadata:
    """Its lengths are micrometres, and a distance of 0 stands for the focal length."""
    keys = settings.keys
    if "fobj" in keys and "M" not in keys:
        raise RefocalError(
            f"{settings.path}: describes a Fourier light field, which is restored with a measured "
            "PSF. Leave out --settings, and give --microscope fourier-light-field."
        )
    if keys.get("gridType", "reg") != "reg":
        raise settings.refusal(f"a grid of the type {keys['gridType']}")
    if keys.get("focus", "single") != "single":
        raise settings.refusal("lenslets of several focal lengths")
    if keys.get("plenoptic", 1) != 1 or keys.get("tube2mla", 0) not in (0, keys.get("ftl")):
        raise settings.refusal("lenslets outside the image plane (plenoptic 2)")
    values = settings.entries(_OLAF)
    values["microscope.emission_nm"] = settings.entry("WaveLength", 1e3 * settings["WaveLength"])
    if keys.get("mla2sensor", 0) not in (0, settings["fm"]):
        values["microscope.sensor_distance_um"] = settings.entry("mla2sensor")
    if keys.get("uLensMask") == 0:
        values["microscope.lenslet_shape"] = settings.entry("uLensMask", "round")
    return values


def _napari_lf(settings: _Settings) -> Metadata:
    keys, values = settings.keys, settings.entries(_NAPARI_LF)
    if number(keys.get("ulens_focal_distance")) not in (None, 0, settings["ulens_focal_length"]):
        values["microscope.sensor_distance_um"] = settings.entry("ulens_focal_distance")
    if keys.get("ulens_profile") == "circ":
        values["microscope.lenslet_shape"] = settings.entry("ulens_profile", "round")
    if keys.get("ulens_fill_factor", 1) != 1:
        values["microscope.fill_factor"] = settings.entry("ulens_fill_factor")
    if keys.get("synthetic_lf") or keys.get("skip_alignment"):  # The frame is rectified already.
        count = math.ceil(settings["ulens_pitch"] / (settings["pixel_size"] or math.inf))
        values["operator.pixels_per_lenslet"] = settings.entry("pixel_size", count)
    # Its z runs toward the objective.
    middle, step = -settings["z_center"], settings["um_per_slice"]
    half = (settings["num_slices"] - 1) * step / 2
    depths = {"start": middle - half, "stop": middle + half, "step": step}
    values["operator.z_um"] = MetadataValue(
        {key: round(value, 6) + 0.0 for key, value in depths.items()},
        f"the slices in {settings.path.name}, whose z has the other sign",
    )
    frames = {"operator.white": "radiometry_frame_file", "camera.dark": "dark_frame_file"}
    for key, name in frames.items():
        if (frame := settings.path.parent / str(keys.get(name) or "")).is_file():
            values[key] = settings.entry(name, frame)
    return values
