"""Any format of an installed bioio plugin. Each scene, and each mosaic tile, is a position."""

import functools
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import numpy as np

from refocal.components.registry import Plugin, Registry, installed
from refocal.errors import RefocalError
from refocal.io import metadata
from refocal.io.planes import frames_or_planes
from refocal.io.readers import ome_model, xml
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, check_size

_AXES = {"M": "P"} | {axis: axis for axis in "TCZYXSQ"}


@functools.cache
def _plugins(registry: Registry) -> list[tuple[Plugin, Any, tuple[str, ...]]]:
    """Each plugin with its reader and its suffixes. One that is broken is named in a warning."""
    found = []
    for point in entry_points(group="bioio.readers"):
        plugin = Plugin(point.name, "bioio plugin", point.dist.version if point.dist else "local")
        with registry.blaming(plugin, "failed to load"):
            about = point.load().ReaderMetadata
            suffixes = (f".{end.lower().lstrip('.')}" for end in about.get_supported_extensions())
            found.append((plugin, about.get_reader(), tuple(suffixes)))
    # A plugin for few formats knows them better than one for all, and needs no Java.
    return sorted(found, key=lambda entry: (len(entry[2]), entry[0].name))


def readers_for(path: Path) -> list[tuple[Plugin, Any]]:
    name, plugins = path.name.lower(), _plugins(installed()) if path.suffix else []
    return [(plugin, reader) for plugin, reader, suffixes in plugins if name.endswith(suffixes)]


def images(path: Path, handles: ExitStack) -> list[StoredImage]:
    failures = []
    for plugin, reader in readers_for(path):
        try:
            file = reader(path.absolute())
            return [_scene(file, n, plugin.name) for n in range(len(file.scenes))]
        except Exception as error:  # Formats share suffixes, so the next plugin may know it.
            failures.append(f"{plugin.name}: {str(error)[:300] or type(error).__name__}")
    advice = "It may be truncated or damaged, or of another format. Export it as OME-TIFF."
    raise RefocalError("\n".join([f"{path}: no bioio plugin can read it. {advice}", *failures]))


def _scene(file: Any, number: int, plugin: str) -> StoredImage:
    file.set_scene(number)
    pixels, origin = file.dask_data, f"the metadata that {plugin} reads"
    axes = "".join(_AXES.get(axis, "E") for axis in file.dims.order)
    check_size(axes, pixels.shape)

    def fetch(region: Region) -> Pixels:
        file.set_scene(number)  # Some plugins read from whichever scene is current.
        # In this thread, and never on a cluster that the run is connected to.
        return np.array(pixels[region].compute(scheduler="synchronous"))

    interval = file.time_interval
    names = ["" if name.startswith("Channel:") else name for name in file.channel_names or []]
    image = StoredImage(
        axes,
        tuple(pixels.shape),
        pixels.dtype,
        fetch,
        name=str(file.current_scene) if len(file.scenes) > 1 else "",
        metadata=metadata.sampling(origin, file.physical_pixel_sizes)
        | metadata.stated(origin, time_step_s=interval and interval.total_seconds()),
        channels=list(map(metadata.channel, names)),
    )
    # Only some plugins give these, and their failure leaves the pixels usable.
    with suppress(Exception):
        about = file.standard_metadata
        image = replace(image, stages_um=[(None, about.stage_position_y, about.stage_position_x)])
    with suppress(Exception):
        model = xml.parse(file.ome_metadata.to_xml())
        if len(listed := model.findall("Image")) == len(file.scenes):
            image = ome_model.described(image, model, listed[number])
    return frames_or_planes(image, origin)
