"""The white and dark frames of a light field."""

import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from refocal.errors import RefocalError
from refocal.io import Recording, open_positions

WHITE, DARK = "operator.white", "camera.dark"
_USUAL_WORDS = {WHITE: "white|radiometry|flat", DARK: "dark"}
_MOST_OPENED = 8


def check_frame(path: Path, image: Recording) -> None:
    """Refuses a frame that cannot be read, or that is not of the image's size."""
    size, wanted = open_positions(path)[0].shape[3:], image.shape[3:]
    if size != wanted:
        raise RefocalError(
            f"{path}: has {size[0]} x {size[1]} pixels, but {image.path} has {wanted[0]} x "
            f"{wanted[1]}. Give a frame from the same part of the camera."
        )


def neighbour(key: str, image: Recording) -> Path | None:
    """A file beside the image whose name and size suggest that it is this frame."""
    with suppress(OSError):  # A folder may be readable, yet not be listed.
        files = sorted(image.path.parent.iterdir())
        named = (file for file in files if re.search(_USUAL_WORDS[key], file.name, re.IGNORECASE))
        for file in islice((file for file in named if file not in image.files), _MOST_OPENED):
            with suppress(RefocalError):
                check_frame(file, image)
                return file
    return None
