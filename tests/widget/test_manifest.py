"""What napari is told of the plugin."""

from importlib.util import find_spec
from pathlib import Path

import yaml

from refocal.io.readers import refocal_readers


def test_napari_offers_the_reader_for_every_built_in_format():
    manifest = Path(find_spec("refocal_napari").origin).with_name("napari.yaml")
    [reader] = yaml.safe_load(manifest.read_text())["contributions"]["readers"]
    patterns = {f"*{suffix}" for each in refocal_readers() for suffix in each.suffixes}
    assert patterns <= set(reader["filename_patterns"])
