"""Reading and writing images. Nothing outside this package knows a file format."""

from refocal.files.facts import Channel, Fact
from refocal.files.opening import open_positions, read_volume
from refocal.files.recording import Recording
from refocal.files.whole import together, whole
from refocal.files.writing import (
    Layout,
    check_output,
    output_stem,
    read_mark,
    write_image,
    write_volume,
)

__all__ = [
    "Channel",
    "Fact",
    "Layout",
    "Recording",
    "check_output",
    "open_positions",
    "output_stem",
    "read_mark",
    "read_volume",
    "together",
    "whole",
    "write_image",
    "write_volume",
]
