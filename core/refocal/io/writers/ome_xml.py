"""The OME-XML of an OME-TIFF. tifffile's own has no instrument."""

import uuid
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from refocal.io.writers.layout import Layout, printable

_SCHEMA = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_ROOT = {
    "xmlns": _SCHEMA,
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:schemaLocation": f"{_SCHEMA} {_SCHEMA}/ome.xsd",
}
_MEDIA = {"Air": 1.0, "Water": 1.333, "Glycerol": 1.456, "Oil": 1.518}
_MODES = {
    "widefield": "WideField",
    "confocal": "LaserScanningConfocalMicroscopy",
    "spinning-disk": "SpinningDiskConfocal",
    "two-photon": "MultiPhotonMicroscopy",
    "light-sheet": "SPIM",
}


def ome_xml(layout: Layout) -> str:
    """The XML in ASCII, for planes in the order T, C, Z. The schema fixes the elements' order."""
    root = Element("OME", _ROOT, UUID=uuid.uuid4().urn, Creator=layout.software)
    lens = {key: value for channel in reversed(layout.optics) for key, value in channel.items()}
    has_lens = bool(lens.keys() & {"objective", "na", "magnification", "immersion_index"})
    if has_lens:
        _instrument(root, lens)
    image = _add(root, "Image", ID="Image:0", Name="Image0")
    if has_lens:
        _add(image, "InstrumentRef", ID="Instrument:0")
        index = lens.get("immersion_index")
        _add(image, "ObjectiveSettings", ID="Objective:0", RefractiveIndex=index)
    _pixels(image, layout)
    if layout.counts_per_unit:
        _add(image, "AnnotationRef", ID="Annotation:0")
        note = _add(_add(root, "StructuredAnnotations"), "MapAnnotation", ID="Annotation:0")
        _add(_add(note, "Value"), "M", K="counts_per_unit").text = str(layout.counts_per_unit)
    return '<?xml version="1.0" encoding="UTF-8"?>' + tostring(root).decode("ascii")


def _add(parent: Element, tag: str, **values: object) -> Element:
    known = {key: printable(str(value)) for key, value in values.items() if value is not None}
    return SubElement(parent, tag, known)


def _measured(key: str, value: float | None, unit: str) -> dict[str, object]:
    return {} if value is None else {key: value, f"{key}Unit": unit}


def _instrument(root: Element, lens: Mapping[str, Any]) -> None:
    index = lens.get("immersion_index", 0)
    _add(
        _add(root, "Instrument", ID="Instrument:0"),
        "Objective",
        ID="Objective:0",
        Model=lens.get("objective"),
        LensNA=lens.get("na"),
        NominalMagnification=lens.get("magnification"),
        Immersion=next((name for name, usual in _MEDIA.items() if abs(index - usual) < 0.02), None),
    )


def _pixels(image: Element, layout: Layout) -> None:
    steps, (times, channels, planes, *_) = layout.steps, layout.shape
    values: dict[str, object] = dict(zip((f"Size{a}" for a in "TCZYX"), layout.shape, strict=True))
    values |= _measured("TimeIncrement", steps.get("T"), "s")
    for axis in "XYZ":
        values |= _measured(f"PhysicalSize{axis}", steps.get(axis), "µm")
    kind = "uint16" if layout.counts_per_unit else "float"
    pixels = _add(image, "Pixels", ID="Pixels:0", DimensionOrder="XYZCT", Type=kind, **values)
    for c in range(channels):
        optics = layout.optics[c] if layout.optics else {}
        _add(
            pixels,
            "Channel",
            ID=f"Channel:0:{c}",
            Name=layout.names[c] if layout.names else None,
            SamplesPerPixel=1,
            AcquisitionMode=_MODES.get(optics.get("name", "")),
            **_measured("ExcitationWavelength", optics.get("excitation_nm"), "nm"),
            **_measured("EmissionWavelength", optics.get("emission_nm"), "nm"),
        )
    _add(pixels, "TiffData", IFD=0, PlaneCount=times * channels * planes)
    # The stage is known for the first time point only.
    for c, z in np.ndindex(channels, planes) if layout.stage else ():
        position: dict[str, object] = {}
        for axis, at in layout.stage.items():
            travel = z * steps.get("Z", 0) if axis == "Z" else 0
            position |= _measured(f"Position{axis}", round(at + travel, 6), "µm")
        _add(pixels, "Plane", TheT=0, TheC=c, TheZ=z, **position)
