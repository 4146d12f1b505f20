"""Formats that only a bioio plugin reads."""

import sys

import numpy as np
import pytest

from refocal import RefocalError, open_positions, write_volume

PLUGIN = """
    import dask.array as da
    import numpy as np
    import xarray as xr
    from bioio_base import reader, reader_metadata, types
    from ome_types import OME

    class Reader(reader.Reader):
        physical_pixel_sizes = types.PhysicalPixelSizes(0.3, 0.1, 0.2)

        def __init__(self, image, **keys):
            self._arrays = dict(np.load(image))

        @staticmethod
        def _is_supported_image(fs, path, **keys):
            return True

        @property
        def scenes(self):
            return tuple(self._arrays)

        def _read_delayed(self):
            pixels = da.from_array(self._arrays[self.current_scene], chunks=(1, 1, -1, -1))
            return xr.DataArray(pixels, dims=list("ZCYX"), coords={"C": ["GFP", "DIC"]})

        def _read_immediate(self):
            raise AssertionError("Only parts are read.")

        @property
        def ome_metadata(self):
            sizes = {f"size_{axis}": 1 for axis in "tczyx"}
            channels = [{"name": "GFP", "emission_wavelength": 510}, {"name": "DIC"}]
            pixels = {"dimension_order": "XYCZT", "type": "uint16", "channels": channels, **sizes}
            labels = [{"name": name, "x": 100 * n, "y": 7} for n, name in enumerate(self.scenes)]
            return OME(images=[{"pixels": pixels, "stage_label": label} for label in labels])

    class ReaderMetadata(reader_metadata.ReaderMetadata):
        get_supported_extensions = staticmethod(lambda: [".npz", ".tif"])
        get_reader = staticmethod(lambda: Reader)
"""
STACKS = np.random.default_rng(0).integers(0, 99, (2, 4, 2, 5, 6), np.uint16)


def test_scenes_are_positions_with_their_metadata(install, tmp_path):
    install("bioio_npz", PLUGIN, "bioio.readers")
    np.savez(tmp_path / "a.npz", left=STACKS[0], right=STACKS[1])
    left, right = open_positions(tmp_path / "a.npz")
    np.testing.assert_array_equal(left.read(0, 1, (slice(1, 3),)), STACKS[0, 1:3, 1])
    np.testing.assert_array_equal(right.read(), STACKS[1, :, 0])
    assert (right.name, right.voxel_um, right.stage_um) == (
        "right",
        (0.3, 0.1, 0.2),
        (None, 7, 100),
    )
    assert right.metadata_for(0)["microscope.emission_nm"].value == 510
    assert right.channels[1].transmitted

    (tmp_path / "b.npz").write_text("text")
    with pytest.raises(RefocalError, match=r"b\.npz: no bioio plugin can read it"):
        open_positions(tmp_path / "b.npz")


def test_a_built_in_format_loads_no_plugin(install, tmp_path):
    install("bioio_npz", PLUGIN, "bioio.readers")
    write_volume(tmp_path / "a.tif", STACKS[0, :, 0])
    assert open_positions(tmp_path / "a.tif")[0].shape == (1, 1, 4, 5, 6)
    assert "bioio_npz" not in sys.modules


def test_a_broken_plugin_is_named(install, tmp_path):
    install("bioio_broken", "import java_bridge", "bioio.readers")
    (tmp_path / "a.vsi").touch()
    with pytest.raises(RefocalError, match=r"(?s)Install a bioio plugin.*java_bridge"):
        open_positions(tmp_path / "a.vsi")
