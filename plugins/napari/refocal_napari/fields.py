"""The form's fields, from the pydantic fields of the recipe and of its components."""

import json
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo

import refocal
from refocal_napari.inputs import VOXEL, Input, Stated

NEEDED, STATED = "Needed", "From the file"
SECTIONS = {
    "microscope": "Microscope",
    "channels": "Channels",
    "input": "Recording",
    "camera": "Camera",
    "operator": "Operator",
    "solver": "Solver",
}
OTHERS = "Output and hardware"
COMPONENTS: dict[str, Any] = {
    "microscope": refocal.PsfModel,
    "operator": refocal.Operator,
    "solver": refocal.Solver,
}
FROM_LAYER = ("input.path", "input.positions", "input.simulate")
"""The keys that the choice of a layer decides."""
NOT_FOR_RUNS = ("version", "compare", "figures", "record")
VOXEL_LABELS = ("focus step (µm)", "pixel height (µm)", "pixel width (µm)")
AXES = "input.axes"
MEDIA_KEYS = ("sample_index", "immersion_index")
UNITS = {"um": "µm", "nm": "nm", "deg": "°", "au": "Airy units", "gb": "GB", "px": "pixels"}


@dataclass(frozen=True)
class Field:
    key: str
    """Dotted, as for `--set`."""
    label: str
    description: str = ""
    choices: tuple[str, ...] = ()
    is_path: bool = False
    is_required: bool = False
    default: str = ""
    stated: str = ""
    """What the metadata give."""
    source: str = ""
    """Where that was found, or why the file leaves it open."""

    @property
    def section(self) -> str:
        if self.stated:
            return STATED
        return NEEDED if self.is_required else SECTIONS.get(self.key.split(".")[0], OTHERS)


def form_fields(source: Input, typed: Mapping[str, str]) -> list[Field]:
    """The fields for an input. The names that are typed decide which components they come from."""
    return list(_Fields(source, typed).all())


def chosen_microscope(source: Input, typed: Mapping[str, str]) -> Any:
    """The class of the microscope that is typed or that the file states, or None."""
    return _Fields(source, typed).microscope()[1]


def as_text(value: Any) -> str:
    """A value as it is typed."""
    if isinstance(value, BaseModel):
        value = value.model_dump(mode="json")
    return value if isinstance(value, str) else json.dumps(value, default=str)


class _Fields:
    def __init__(self, source: Input, typed: Mapping[str, str]) -> None:
        recording = source.recording
        self._source, self._typed, self._channels = source, typed, recording.channels
        self._restored = [
            index
            for index, channel in enumerate(recording.channels)
            if typed.get(f"channels.{index}.action", "copy" if channel.transmitted else "restore")
            == "restore"
        ]
        self._metadata: list[Stated] = [
            {key: (entry.value, entry.origin) for key, entry in recording.metadata_for(c).items()}
            for c in range(len(recording.channels))
        ]
        self._stated = self._metadata[self._restored[0] if self._restored else 0]
        for stated in self._metadata:
            if size := stated.get("microscope.physical_pinhole_um"):
                why = f"The file has only {size[0]:.4g} µm. Your microscope's software shows both."
                stated.setdefault("microscope.pinhole_au", (None, why))
        if recording.question:
            self._stated[AXES] = None, recording.question

    def microscope(self) -> tuple[Field, Any]:
        name = self._name("microscope", None)
        return name, self._component(name)

    def all(self) -> Iterator[Field]:
        name, microscope = self.microscope()
        yield name
        if microscope:
            for field in self._of_model(microscope, "microscope"):
                yield from self._by_channel(field)
        yield from self._voxel(microscope)
        if microscope:
            installed = refocal.installed_components(refocal.Operator).items()
            suited = {key: each for key, each in installed if issubclass(microscope, each.accepts)}
            operator = self._choice("operator", suited, refocal.default_operator(microscope))
            yield from self._of_component(operator)
        yield from self._of_component(self._name("solver", refocal.Recipe().build_solver().name))
        for index, channel in enumerate(self._channels):
            if len(self._channels) > 1 or channel.transmitted:
                yield self._action(index)
        for key, info in refocal.Recipe.model_fields.items():
            if key not in (*COMPONENTS, *NOT_FOR_RUNS, "channels"):
                yield from self._of_key(key, info)

    def _name(self, kind: str, default: str | None) -> Field:
        return self._choice(kind, refocal.installed_components(COMPONENTS[kind]), default)

    def _choice(self, key: str, offered: Mapping[str, Any], default: str | None) -> Field:
        summaries = (f"{name}: {_summary(each)}" for name, each in offered.items())
        field = Field(f"{key}.name", _label(key), "\n".join(summaries), tuple(offered))
        return self._filled(replace(field, default=default or "", is_required=not default))

    def _component(self, name: Field, base: Any = None) -> Any:
        installed = refocal.installed_components(base or COMPONENTS[name.key.split(".")[0]])
        return installed.get(self._typed.get(name.key) or name.stated or name.default)

    def _of_component(self, name: Field, base: Any = None) -> Iterator[Field]:
        yield name
        if component := self._component(name, base):
            yield from self._of_model(component, name.key.removesuffix(".name"))

    def _of_model(self, model: type[BaseModel], prefix: str) -> Iterator[Field]:
        for key, info in model.model_fields.items():
            yield from self._of_key(f"{prefix}.{key}", info)

    def _of_key(self, key: str, info: FieldInfo) -> Iterator[Field]:
        if key in (*FROM_LAYER, VOXEL):
            return
        members = [each for each in _members(info.annotation) if each is not type(None)]
        models = [each for each in members if _is_model(each)]
        default = None if info.is_required() else info.get_default(call_default_factory=True)
        if models and hasattr(models[0], "plugin_hook"):
            name = default if isinstance(default, str) else getattr(default, "name", None)
            choice = self._choice(key, refocal.installed_components(models[0]), name)
            yield from self._of_component(
                replace(choice, is_required=info.is_required()), models[0]
            )
        elif models == members and len(models) == 1:
            for field in self._of_model(models[0], key):
                # The keys of a mapping that may be left out are not asked for.
                yield replace(field, is_required=field.is_required and info.is_required())
        else:
            words = [as_text(word) for each in members for word in _words(each)]
            words += [*refocal.MEDIA] * key.endswith(MEDIA_KEYS)
            yield self._filled(
                Field(
                    key,
                    _label(key),
                    info.description or "",
                    (*words, *filter(None, map(_template, models))),
                    is_path=Path in members,
                    is_required=info.is_required(),
                    default="" if default is None else as_text(default),
                )
            )

    def _filled(self, field: Field, stated: Stated | None = None) -> Field:
        value, source = (self._stated if stated is None else stated).get(field.key, (None, ""))
        if value is None:  # With a source, the file is ambiguous here and a run insists on a value.
            return replace(
                field, stated="", source=source, is_required=field.is_required or bool(source)
            )
        text = f"{value:.5g}" if isinstance(value, float) else as_text(value)
        return replace(field, stated=text, source=source)

    def _by_channel(self, field: Field) -> Iterator[Field]:
        """One field for all channels, or one for each where they differ, as wavelengths do."""
        own = {index: self._filled(field, self._metadata[index]) for index in self._restored}
        is_wavelength = field.key.endswith("_nm") and field.is_required
        if len(own) < 2 or not (is_wavelength or len({each.stated for each in own.values()}) > 1):
            yield field
            return
        if shared := self._typed.get(field.key):  # As a recipe that was loaded may have it.
            yield replace(field, is_required=False, stated="", source="")
        for index, each in own.items():
            label = f"{self._channel_name(index)}: {field.label}"
            each = replace(each, key=f"channels.{index}.{field.key}", label=label)
            yield replace(each, default=shared, stated="", is_required=False) if shared else each

    def _voxel(self, microscope: Any) -> Iterator[Field]:
        recording, stated = self._source.recording, self._source.from_layer
        origin = self._stated.get(VOXEL, (None, ""))[1]
        sizes = enumerate(recording.voxel_um)
        stated |= {f"{VOXEL}.{index}": (size, origin) for index, size in sizes if size}
        if "input.step_um" in self._stated:
            stated[f"{VOXEL}.0"] = self._stated["input.step_um"]
        # A lenslet's pitch gives the size of a pixel.
        has_pixels = microscope and not issubclass(microscope, refocal.LightFieldPsf)
        has_planes = has_pixels and "Z" in microscope.frame_axes
        for index, label in enumerate(VOXEL_LABELS):
            is_required = (
                bool(has_pixels if index else has_planes) and recording.shape[2 + index] > 1
            )
            about = "In micrometres, in the specimen."
            yield self._filled(
                Field(f"{VOXEL}.{index}", label, about, is_required=is_required), stated
            )

    def _action(self, index: int) -> Field:
        channel = typing.get_args(refocal.Recipe.model_fields["channels"].annotation)[0]
        (field,) = self._of_key(f"channels.{index}.action", channel.model_fields["action"])
        default = "copy" if self._channels[index].transmitted else "restore"
        return replace(field, label=self._channel_name(index), default=default)

    def _channel_name(self, index: int) -> str:
        return self._channels[index].name or f"channel {index}"


def _members(annotation: Any) -> Iterator[Any]:
    """The types in a union, without their annotations."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if isinstance(annotation, typing.TypeAliasType):
        yield from _members(annotation.__value__)
    elif origin is typing.Annotated:
        yield from _members(arguments[0])
    elif origin is types.UnionType:
        for argument in arguments:
            yield from _members(argument)
    else:
        yield annotation


def _is_model(member: Any) -> bool:
    return isinstance(member, type) and issubclass(member, BaseModel)


def _words(member: Any) -> tuple[Any, ...]:
    """The values of a type that has only a few."""
    if member is bool:
        return True, False
    if isinstance(member, type) and hasattr(member, "__members__"):
        return tuple(each.value for each in member.__members__.values())
    return typing.get_args(member) if typing.get_origin(member) is typing.Literal else ()


def _template(model: type[BaseModel]) -> str:
    """A mapping with blanks for the keys that it cannot do without."""
    keys = [f"{key}: " for key, info in model.model_fields.items() if info.is_required()]
    return f"{{{', '.join(keys)}}}" if keys else ""


def _label(key: str) -> str:
    first, *rest = key.split(".")
    *words, last = "_".join(rest if rest and first in SECTIONS else [first, *rest]).split("_")
    ending = f"({UNITS[last]})" if words and last in UNITS else {"na": "NA"}.get(last, last)
    return " ".join([*words, ending])


def _summary(component: type) -> str:
    return (component.__doc__ or "").strip().partition("\n")[0]
