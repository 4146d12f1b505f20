"""The keys of a recipe."""

from itertools import zip_longest
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    field_serializer,
    model_serializer,
)

from refocal.camera.settings import Camera
from refocal.components import registry
from refocal.components.component import Auto, RecipePath, Settings
from refocal.components.draft import Draft
from refocal.model.geometry import Skew, ZDirection
from refocal.model.operator import Operator
from refocal.model.prior import Prior
from refocal.model.psf import PsfModel
from refocal.model.solver import Solver
from refocal.model.specimen import Specimen
from refocal.optics.alignment import ChannelMaps
from refocal.recipe.figure import Figure
from refocal.recipe.input_values import BackgroundKey, FocusStep, Pixel
from refocal.recipe.job_keys import Cluster, Crop, Index
from refocal.recipe.merging import given_keys, merged, replacing
from refocal.recipe.simulation import Simulation
from refocal.recipe.volume import Volume

FORMAT_VERSION = 2
DEFAULT_OPERATOR = "strata"
DEFAULT_SOLVER, EM = "map", "dv-em"
KINDS: dict[str, type[Any]] = {
    base.plugin_hook[0]: base for base in (PsfModel, Operator, Solver, Prior, Specimen, Figure)
}
"""The base class of each kind of component, by the word that recipes use for it."""
MAX_ENTRIES = 100
MAX_LABEL = 500


def _draft(description: str) -> Any:
    return Field(default_factory=dict, validate_default=True, description=description)


class Input(Settings):
    """The recording, and how it was sampled."""

    path: RecipePath | None = Field(
        None, description="The recorded image, or a pattern such as *.tif for a batch."
    )
    axes: str | None = Field(
        None, description="The file's own axes, such as ZCYX, where it does not name them rightly."
    )
    positions: tuple[Index, ...] | None = Field(
        None, min_length=1, description="The positions to restore, from 0. By default, all."
    )
    deltavision_rows: Literal["upright", "stored"] = Field(
        "upright",
        description="A DeltaVision file's rows: as Fiji shows them, or stored, from the bottom up.",
    )
    crop: Crop | None = Field(None, description="The part to restore, as for a quick trial.")
    simulate: Simulation | None = Field(None, description="A simulation, in place of a file.")
    voxel_um: tuple[FocusStep | None, Pixel | None, Pixel | None] | None = Field(
        None, description="[focus step, y, x] in the specimen. By default, from the file."
    )
    skew: Skew | Literal["auto", "none"] = Field(
        "auto",
        description="For a scan at an angle to the focal plane. voxel_um then starts with the "
        "stage's step. auto is the file's, or none.",
    )
    even_steps: bool = Field(
        False, description="Take the planes as evenly spaced, whatever positions the file gives."
    )
    first_focus_um: Annotated[float, Field(ge=-20_000, le=20_000)] | Auto = Field(
        "auto",
        description="The focus of the file's first plane, in stage travel from the coverslip "
        "into the sample.",
    )
    z_direction: ZDirection | Auto = Field(
        "auto", description="Which way the focus moves from one plane of the file to the next."
    )
    correct_light_loss: bool | Auto = Field(
        "auto", description="Make up for light lost with depth. auto does if the depth is given."
    )
    alignment: RecipePath | ChannelMaps | None = Field(
        None, description="Lines the channels up: a file of `refocal align`, or a map for each."
    )
    background: BackgroundKey = Field(
        "auto",
        description="Counts per pixel that are not from the specimen, or an image of them. In a "
        "series, [[time point, counts], ...] holds from each time point on.",
    )


class Channel(Settings):
    """The keys in which one channel of the file differs from the recipe."""

    microscope: Draft[PsfModel] = _draft("Keys that replace those of the recipe's microscope.")
    background: BackgroundKey | None = Field(None, description="Replaces input.background.")
    camera: Camera | None = Field(None, description="Keys that replace the recipe's camera's.")
    solver: Draft[Solver] = _draft("Keys that replace those of the recipe's solver.")
    action: Literal["restore", "copy", "skip"] | None = Field(
        None,
        description="copy passes the channel through; skip leaves it out. "
        "By default transmitted light is copied, and the rest is restored.",
    )

    @field_serializer("camera")
    def _given_keys(self, camera: Camera | None) -> dict[str, Any] | None:
        return given_keys(camera) if camera else None


def _fill_blanks(channels: Any) -> Any:
    return [entry or {} for entry in channels] if isinstance(channels, list) else channels


Channels = Annotated[tuple[Channel, ...], BeforeValidator(_fill_blanks)]
DeviceName = Literal["auto", "cpu", "gpu"]


class Entry(Settings):
    """One entry of a comparison: the keys in which it differs from the recipe."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    label: str | None = Field(
        None, min_length=1, max_length=MAX_LABEL, description="Its name in the report."
    )
    input: Input | None = Field(None, description="Keys that replace the recipe's input's.")
    microscope: Draft[PsfModel] = _draft("Keys that replace those of the recipe's microscope.")
    camera: Camera | None = Field(None, description="Keys that replace the recipe's camera's.")
    channels: Channels = Field((), description="Keys for one channel, which overrule all others.")
    solver: Draft[Solver] = _draft(
        "With a name, it replaces the recipe's solver; without one, it changes that solver's keys."
    )
    operator: Draft[Operator[Any]] = _draft(
        "Replaces the recipe's operator or changes its keys, as `solver` does."
    )
    device: DeviceName | None = Field(None, description="Replaces the recipe's device.")
    memory_gb: float | None = Field(None, gt=0, description="Replaces the recipe's limit.")
    truth: RecipePath | Volume | None = Field(None, description="Replaces the recipe's truth.")

    @model_serializer
    def _given_keys(self) -> dict[str, Any]:
        return dict(given_keys(self))


class Recipe(Settings):
    """What to restore, and how."""

    version: int = Field(
        FORMAT_VERSION, ge=1, le=FORMAT_VERSION, description="The version of the recipe format."
    )
    input: Input = Field(default_factory=Input, description="The recording.")
    microscope: Draft[PsfModel] = _draft(
        "The PSF model. Its name and keys default to the file's metadata."
    )
    camera: Camera = Field(default_factory=Camera, description="The detector.")
    channels: Channels = Field((), description="What differs by channel, in the file's order.")
    operator: Draft[Operator[Any]] = _draft(
        f"The model of image formation. By default {DEFAULT_OPERATOR}, or else the one that "
        "suits the microscope."
    )
    solver: Draft[Solver] = _draft(f"The algorithm. By default {DEFAULT_SOLVER}.")
    output: RecipePath | None = Field(
        None, description="The restored file; for a comparison, a folder."
    )
    output_z_step: Literal["corrected", "input"] = Field(
        "corrected", description="The z step that a result states: true depth, or the focus step."
    )
    output_dtype: Literal["float32", "uint16"] = Field(
        "float32", description="A run's voxels. uint16 holds them times record.counts_per_unit."
    )
    device: DeviceName = Field("auto", description="Where to compute.")
    memory_gb: float | None = Field(
        None, gt=0, description="For the whole run. By default, a safe share of what is free."
    )
    cluster: Cluster | None = Field(
        None, description="Workers for tiles, channels, time points and files. By default, none."
    )
    truth: RecipePath | Volume | None = Field(
        None,
        description="The true specimen, against which errors are measured: a file that "
        "overlays the result, or a mapping that places one on another grid.",
    )
    compare: tuple[Entry, ...] = Field(
        (),
        max_length=MAX_ENTRIES,
        description="The entries for `refocal compare`. In an entry, a list of values is a sweep.",
    )
    figures: tuple[Figure, ...] = Field((), description="Figures to add to a comparison's report.")
    record: dict[str, Any] | None = Field(
        None, description="What a run did. A repeat takes its tiles, and names what has changed."
    )

    @property
    def is_comparison(self) -> bool:
        return bool(self.compare or self.figures)

    def channel(self, index: int) -> Channel:
        """One channel's settings: its own keys, merged over the recipe's."""
        own = self.channels[index] if index < len(self.channels) else Channel()
        return own.but(
            microscope=own.microscope.over(self.microscope),
            camera=merged(self.camera, own.camera, "camera"),
            solver=own.solver.over(self._named_solver(own)),
            background=self.input.background if own.background is None else own.background,
        )

    def with_entry(self, entry: Entry, channel: int = 0) -> Recipe:
        """The recipe that an entry of a comparison stands for, with one channel's keys."""
        solver = self._named_solver(entry, *entry.channels, *self.channels[channel : channel + 1])
        own, given = self.but(solver=solver).channel(channel), entry.input or Input()
        source, truth = self.input.but(background=own.background), self.truth
        if given.path and source.simulate:
            source = source.but(simulate=None)
        elif given.simulate and source.path:
            source, truth = source.but(path=None, axes=None, positions=None), None
        changed = self.but(
            input=merged(source, given, "input"),
            microscope=entry.microscope.over(own.microscope),
            camera=merged(own.camera or self.camera, entry.camera, "camera"),
            channels=entry.channels,
            operator=replacing(entry.operator, self.operator),
            solver=replacing(entry.solver, own.solver),
            device=entry.device or self.device,
            memory_gb=entry.memory_gb or self.memory_gb,
            truth=entry.truth or truth,
            compare=(),
        )
        own, pairs = changed.channel(channel), zip_longest(entry.channels, self.channels)
        return changed.but(
            input=changed.input.but(background=own.background),
            microscope=own.microscope,
            camera=own.camera,
            solver=own.solver,
            channels=[{"action": (a and a.action) or (b and b.action)} for a, b in pairs],
        )

    def build_solver(self) -> Solver:
        return self._named_solver().build()

    def _named_solver(self, *overriding: Channel | Entry) -> Draft[Solver]:
        """The solver. Without a name it is the default, unless it is given EM's keys."""
        drafts = [self.solver, *(each.solver for each in overriding)]
        keys = {key for draft in drafts if not draft.name for key in draft.keys}
        is_em = keys & {"accelerate", "head_start"} and not keys & {"prior", "weight"}
        return self.solver.named(EM if is_em else DEFAULT_SOLVER)

    def build_operator(self, psf: PsfModel) -> Operator[Any]:
        """The recipe's operator. One that cannot use this kind of PSF is refused."""
        draft = self.operator.named(default_operator(type(psf)) or DEFAULT_OPERATOR)
        suited = _suited_operators(type(psf))
        if draft.component and not isinstance(psf, draft.component.accepts):
            raise draft.location.error(
                f"{draft.name} cannot use the PSF of a {psf.name} microscope. "
                f"Operators that can: {', '.join(suited) or 'none that is installed'}."
            )
        return draft.build()


def default_operator(microscope: type[PsfModel]) -> str | None:
    """The operator that a microscope gets, or None if a recipe has to name one."""
    suited = _suited_operators(microscope)
    if len(suited) == 1:
        return suited[0]
    return DEFAULT_OPERATOR if DEFAULT_OPERATOR in suited else None


def _suited_operators(microscope: type[PsfModel]) -> list[str]:
    installed = registry.installed().components(KINDS["operator"]).usable
    return [name for name, each in installed.items() if issubclass(microscope, each.accepts)]
