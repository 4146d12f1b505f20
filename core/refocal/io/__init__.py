"""Reading and writing images. Nothing outside this package knows a file format."""

from refocal.io.atomic import atomic_write, atomic_writes
from refocal.io.metadata import ChannelMetadata, MetadataValue
from refocal.io.opening import open_positions, read_volume
from refocal.io.recording import Recording
from refocal.io.writers.layout import Layout
from refocal.io.writing import check_output, output_stem, read_mark, write_image, write_volume

__all__ = [
    "ChannelMetadata",
    "Layout",
    "MetadataValue",
    "Recording",
    "atomic_write",
    "atomic_writes",
    "check_output",
    "open_positions",
    "output_stem",
    "read_mark",
    "read_volume",
    "write_image",
    "write_volume",
]
