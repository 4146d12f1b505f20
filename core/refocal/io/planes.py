"""Stacks that were saved as time series, and channels that were recorded at one plane only."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from refocal.io import metadata
from refocal.io.metadata import Metadata, MetadataValue
from refocal.io.recording import Pixels, Region
from refocal.io.stored import StoredImage, shape_of

Mask = NDArray[np.bool_]

_LEAST_STEP_UM = 0.04  # Less from one frame to the next is drift.


def refocused(image: StoredImage, origin: str, z_um: Sequence[float | None]) -> Metadata:
    """An image's metadata, updated with the focus position of each plane."""
    voxel = image.metadata.get("input.voxel_um")
    return image.metadata | metadata.sampling(origin, voxel.value if voxel else (None,) * 3, z_um)


def frames_or_planes(
    image: StoredImage, origin: str, z_um: Sequence[float | None] = ()
) -> StoredImage:
    """Decides whether an image's time points are a focal stack. `z_um` is each frame's focus."""
    count = image.size("T")
    if count == 1 or image.size("Z") * image.size("Q") > 1:
        return image
    voxel = image.metadata.get("input.voxel_um")
    step = voxel.value[0] if voxel and voxel.value[0] != 1 else None
    is_timed = "input.time_step_s" in image.metadata
    steps = np.diff(np.array(z_um, float))
    if len(z_um) == count and np.isfinite(steps).all():
        usual = np.median(steps)
        is_steady = np.isclose(steps, usual, 0.25).mean() > 0.5 and count > 2
        is_stated = step is not None and np.isclose(abs(steps), step, 0.25).mean() > 0.5
        is_one_way = bool((steps * usual > 0).all())
        is_moving = abs(usual) >= _LEAST_STEP_UM and (is_steady or is_one_way)
        # Otherwise the focus stands still, or an autofocus follows the specimen.
        if not (is_stated or is_moving):
            return image
        image = replace(image, metadata=refocused(image, origin, z_um))
        if is_one_way and (is_stated or (is_steady and not is_timed and not step)):
            note = f"The file's {count} time points step through focus, and are taken as a stack."
            return replace(image, axes=image.axes.replace("T", "Z"), notes=[*image.notes, note])
        sign = "their focus changes"
    elif step or (voxel and voxel.value[0] and not is_timed):  # In a timed movie, 1 is "unknown".
        sign = f"it has a focus step of {step or 1:g} um"
    elif is_timed or count < 3:
        return image
    else:  # A movie, unless the recipe gives a focus step.
        return replace(
            image, metadata=image.metadata | {"input.untimed_frames": MetadataValue(count, origin)}
        )
    movie = "".join(a for a, n in zip(image.axes, image.shape, strict=True) if n > 1 or a in "YX")
    question = (
        f"The file calls its {count} planes time points, but {sign}. Set input.axes to "
        f"{movie.replace('T', 'Z')} if they are a stack, or to {movie} if they are a movie."
    )
    axes = image.axes if is_timed or len(z_um) else image.axes.replace("T", "Z")
    return replace(image, axes=axes, question=question)


def unrecorded(image: StoredImage, written: Mask, may_be_cut: bool = True) -> Mask:
    """The planes that are absent because their channel was recorded at one plane only.

    `written` has the image's leading axes. `may_be_cut` says that planes were saved in that order.
    """
    axes = image.axes[: written.ndim].replace("Q", "Z")
    skipped = np.zeros_like(written)
    if written.all() or "C" not in axes or image.axes.count("C") > 1 or axes.count("Z") > 1:
        return skipped
    breaks_off = may_be_cut and written.ravel()[: written.sum()].all()
    own, blank = _by_channel(axes, written), _by_channel(axes, skipped)
    for c, channel in enumerate(image.all_channels):
        levels = _levels(own[c])
        if len(levels) == 1 and channel.transmitted:
            blank[c] = ~own[c]
        elif len(levels) == 1 and len(own[c]) > 2 and not breaks_off:
            blank[c, np.arange(len(own[c])) != levels[0]] = True
    return np.zeros_like(written) if all(one.any() for one in blank) else skipped


def lone_planes(image: StoredImage, written: Mask, may_be_cut: bool = True) -> StoredImage:
    """Reads `unrecorded` planes as 0. Any other absent plane is damage, and stays an error."""
    skipped = unrecorded(image, written, may_be_cut)
    if not skipped.any():
        return image
    axes = image.axes[: written.ndim].replace("Q", "Z")
    pairs = zip(_by_channel(axes, written), _by_channel(axes, skipped), strict=True)
    lone = {c: _levels(own)[0] for c, (own, blank) in enumerate(pairs) if blank.any()}

    def fetch(region: Region) -> Pixels:
        outer, inner = region[: written.ndim], region[written.ndim :]
        if not skipped[outer].any():
            return image.fetch(region)
        block = np.zeros(shape_of(region), image.dtype)
        for index in np.argwhere(~skipped[outer]).tolist():
            at = [part.start + n for part, n in zip(outer, index, strict=True)]
            block[tuple(index)] = image.fetch((*(slice(n, n + 1) for n in at), *inner))
        return block

    return only_copied(replace(image, fetch=fetch), lone)


def only_copied(image: StoredImage, lone: Mapping[int, int]) -> StoredImage:
    """Marks single-plane channels to be copied. `lone` gives each one's plane in the stack."""
    channels, notes = image.all_channels, list(image.notes)
    for c, z in lone.items():
        channels[c] = replace(channels[c], transmitted=True)
        name = f"Channel {c} ({channels[c].name})" if channels[c].name else f"Channel {c}"
        notes.append(
            f"{name} was recorded at one plane only. It is copied to plane {z}, counting from 0, "
            "and is 0 wherever it was not recorded."
        )
    return replace(image, channels=channels, notes=notes)


def _by_channel(axes: str, mask: Mask) -> Mask:
    """A view with C and Z first."""
    if "Z" not in axes:
        axes, mask = f"{axes}Z", mask[..., None]
    return np.moveaxis(mask, [axes.index("C"), axes.index("Z")], [0, 1])


def _levels(written: Mask) -> list[int]:
    return [z for z, plane in enumerate(written) if plane.any()]
