"""Migrating an earlier run record, so that it repeats the same run.

A recipe needs no migration: its keys are all still there, and it gets today's defaults.
"""

import logging
from collections.abc import Iterator
from typing import Any

from refocal.components.locations import Keys, located
from refocal.recipe.sections import EM, FORMAT_VERSION


def migrate(recipe: Keys) -> None:
    """Changes the keys in place, before they are validated."""
    if recipe.get("record"):
        _stated_optics(recipe)
        _earlier_methods(recipe)
    if recipe.get("version") != 1:
        return
    recipe["version"] = FORMAT_VERSION
    if not recipe.get("record"):
        return
    kept = dict.fromkeys(meaning for step in _STEPS for meaning in step(recipe))
    logging.getLogger("refocal").warning(
        "%s is a run record in format 1, and is migrated to format %d.%s",
        recipe.location.source or "This",
        FORMAT_VERSION,
        f" As in that run: {'; '.join(kept)}." if kept else "",
    )


def _stated_optics(recipe: Keys) -> None:
    """A record of either format that does not name its aberrations was made without any."""
    entries = _with_items(recipe, "compare")
    for section in (each for entry in entries for each in _with_items(entry, "channels")):
        microscope = section.get("microscope")
        if isinstance(microscope, str) or (microscope is None and section is recipe):
            _put(section, "microscope", {"name": microscope} if microscope else {})
        name, own = _under(section, "microscope", "name"), section.get("microscope")
        inherits = name is None or _under(recipe, "microscope", "aberrations") is not None
        is_computed = name in ("widefield", "confocal", "spinning-disk", "two-photon")
        is_open = (is_computed and not inherits) or (name is None and section is recipe)
        if is_open and isinstance(own, Keys) and "aberrations" not in own:
            _put(own, "aberrations", "none")


def _deltavision_rows(recipe: Keys) -> Iterator[str]:
    """Format 1 kept DeltaVision rows bottom up, and its crops and hot pixels count that way."""
    entries = _with_items(recipe, "channels")
    named = [recipe.get("input"), *(entry.get("microscope") for entry in entries)]
    sections = [section for section in named if _names_deltavision(section, "path")]
    images = [recipe.get("input"), *entries, *(entry.get("camera") for entry in entries)]
    if any(_names_deltavision(section, "dark", "flat", "background") for section in images):
        sections.append(recipe.get("camera"))
    for section in sections:
        if isinstance(section, Keys):
            _put(section, "deltavision_rows", "stored")
    if sections:
        yield "DeltaVision rows keep their stored order, which is upside down against Fiji"


def _no_skew(recipe: Keys) -> Iterator[str]:
    """Format 1 did not read the skew of a Zeiss file."""
    microscopes = (entry.get("microscope") for entry in _with_items(recipe, "channels"))
    for section in recipe.get("input"), *microscopes:
        if isinstance(section, Keys) and _names_file(section, (".czi",), "path"):
            _put(section, "skew", "none")
            yield "a CZI file's planes are taken to lie along the optical axis"


def _camera_noise(recipe: Keys) -> Iterator[str]:
    if isinstance(camera := recipe.get("camera"), Keys):
        _put(camera, "zero_variance", None)
        yield "the camera's noise is not estimated"


def _head_start(recipe: Keys) -> Iterator[str]:
    """In format 1, `map` always ran 15 iterations before it applied the prior."""
    for solver in _named(recipe, "solver", "map"):
        _put(solver, "head_start", 15)
        yield "map has a head start of 15 iterations"


def _earlier_methods(recipe: Keys) -> None:
    """A record of either format that names none of these keys predates them."""
    rings = "even_rings", True
    earlier = {"strata": rings, "convolution": rings, "light-field": ("sample_psf", False)}
    sections = *_with_items(recipe, "compare"), _under(recipe, "input", "simulate")
    for section in sections:
        if isinstance(name := _under(section, "operator"), str):
            _put(section, "operator", {"name": name})
    operators = [(_under(each, "operator"), _under(each, "operator", "name")) for each in sections]
    by_operator = [(keys, *earlier[name]) for keys, name in operators if str(name) in earlier]
    by_solver = [(keys, "deflate", False) for keys in _named(recipe, "solver", "map")]
    by_psf = [(keys, "trim", False) for keys in _named(recipe, "microscope", "measured")]
    for changes in by_operator, by_solver, by_psf:
        if not any(key in section for section, key, _ in changes):
            for change in changes:
                _put(*change)


def _named(recipe: Keys, key: str, name: str) -> list[Keys]:
    """The components of this name, wherever the recipe gives one under the key."""
    sections = [*_with_items(recipe, "channels"), *_with_items(recipe, "compare")]
    sections.append(_under(recipe, "input", "simulate"))
    return [section[key] for section in sections if _under(section, key, "name") == name]


def _light_loss(recipe: Keys) -> Iterator[str]:
    if isinstance(given := recipe.get("input"), Keys):
        _put(given, "correct_light_loss", True)
        yield "the light lost with depth is made up for"


def _default_solver(recipe: Keys) -> Iterator[str]:
    """A comparison's record left the solver as it was typed."""
    solver = recipe.get("solver")
    if solver is None:
        _put(recipe, "solver", EM)
    elif isinstance(solver, Keys) and not solver.get("name"):
        _put(solver, "name", EM)
    else:
        return
    yield f"the default solver is {EM}"


def _light_field_optics(recipe: Keys) -> Iterator[str]:
    for section in (*_with_items(recipe, "compare"), _under(recipe, "input", "simulate")):
        operator = _under(section, "operator")
        if isinstance(operator, Keys) and operator.get("name") == "light-field":
            _put(operator, "pupil_scale", 1.0)
            _put(operator, "view_gains", "each-frame")
            _put(operator, "free_planes", False)
            yield "the light field has the stated pupil, gains by frame and no free planes"


def _flat_plane(recipe: Keys) -> Iterator[str]:
    """Format 1 took a single plane for a flat specimen, in a simulation as in a restoration."""
    simulation = _under(recipe, "input", "simulate")
    shape = _under(simulation, "shape")
    sections = [simulation] if isinstance(shape, list) and shape[:1] == [1] else []
    if _under(recipe, "record", "shape", "z") == 1:
        sections += _with_items(recipe, "compare")
    for section in sections:
        if _under(section, "operator", "name") in ("strata", "convolution"):
            _put(section["operator"], "free_planes", False)
            yield "the single plane is deconvolved in 2-D, and keeps its haze"


_STEPS = (
    _light_loss,
    _light_field_optics,
    _deltavision_rows,
    _no_skew,
    _camera_noise,
    _default_solver,
    _head_start,
    _flat_plane,
)
"""Each step writes out one default of format 1, and yields a sentence about it."""


def _with_items(recipe: Keys, key: str) -> list[Keys]:
    """The recipe, and the mappings that it lists under a key."""
    items = listed if isinstance(listed := recipe.get(key), list) else []
    return [recipe, *(item for item in items if isinstance(item, Keys))]


def _under(section: Any, *keys: str) -> Any:
    """The value of a nested key, or None."""
    for key in keys:
        section = section.get(key) if isinstance(section, Keys) else None
    return section


def _names_deltavision(section: Any, *keys: str) -> bool:
    return _names_file(section, (".dv", ".r3d"), *keys)


def _names_file(section: Any, endings: tuple[str, ...], *keys: str) -> bool:
    values = [section.get(key) for key in keys] if isinstance(section, Keys) else []
    paths = [path for value in values for path in (value if isinstance(value, list) else [value])]
    return any(str(path).lower().endswith(endings) for path in paths)


def _put(section: Keys, key: str, value: Any) -> None:
    location = section.location.child(key)
    section.put(key, located(value, location), location)
