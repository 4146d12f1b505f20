"""What the installed plugins offer. A broken plugin is named, and stops nothing else."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from inspect import isabstract
from pathlib import Path
from typing import Any

import pluggy
from pydantic import BaseModel

from refocal.components import hookspecs
from refocal.components.spelling import suggest
from refocal.errors import RefocalError


def base_of(component: type[Any]) -> type[Any]:
    """The base class of a component's kind, such as `Solver`."""
    return next(base for base in component.__mro__ if "plugin_hook" in vars(base))


def summary(offered: object) -> str:
    """The first line of a component's or a command's own docstring."""
    return (offered.__doc__ or "").strip().partition("\n")[0]


@dataclass(frozen=True)
class Plugin:
    name: str
    distribution: str
    version: str

    def __str__(self) -> str:
        return f"{self.name} ({self.distribution} {self.version})"


class Catalogue[Item]:
    """The components, readers, commands or recipes of one kind, by name."""

    def __init__(self, kind: str, problems: list[str]) -> None:
        self.kind = kind
        self.claims: dict[str, dict[Item, Plugin]] = {}
        self._problems = problems

    @property
    def usable(self) -> dict[str, Item]:
        """The items whose name only one plugin claims."""
        return {name: self[name] for name, claims in self.claims.items() if len(claims) == 1}

    def __getitem__(self, name: str) -> Item:
        if name not in self.claims:
            unknown = f"there is no {self.kind} named {name!r}. {suggest(name, self.claims)}"
            raise RefocalError("\n".join([unknown, *self._problems]))
        if len(self.claims[name]) > 1:
            raise RefocalError(self.dispute(name))
        return next(iter(self.claims[name]))

    def dispute(self, name: str) -> str:
        rivals = " and ".join(map(str, self.claims[name].values()))
        return f"The {self.kind} name {name!r} is claimed by {rivals}. Uninstall one of them."


class Registry:
    """The loaded plugins. A hook is first called when it is needed, as it may import much."""

    def __init__(self, points: Iterable[EntryPoint]) -> None:
        self.plugins: list[Plugin] = []
        self.problems: list[str] = []
        self._manager = pluggy.PluginManager("refocal")
        self._manager.add_hookspecs(hookspecs)
        self._owners: dict[str, Plugin] = {}
        self._catalogues: dict[str, Catalogue[Any]] = {}
        for point in points:
            self._load(point)

    def components[Kind: BaseModel](self, base: type[Kind]) -> Catalogue[type[Kind]]:
        """The classes of the kind that `base` belongs to."""
        root = base_of(base)
        kind, hook = root.plugin_hook
        return self.catalogue(kind, hook, lambda offered: _component_name(offered, root))

    def commands(self) -> Catalogue[Callable[..., None]]:
        return self.catalogue("command", "refocal_commands", _command_name)

    def recipes(self) -> Catalogue[Path]:
        return self.catalogue("recipe", "refocal_recipes", lambda path: Path(path).stem)

    def report(self, problem: str) -> None:
        if problem not in self.problems:
            self.problems.append(problem)
            logging.getLogger("refocal").warning("%s", problem)

    @contextmanager
    def blaming(self, plugin: Plugin, failure: str) -> Iterator[None]:
        """Turns whatever a plugin's code raises into a report."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.report(f"The plugin {plugin} {failure}: {type(error).__name__}: {error}")

    def _load(self, point: EntryPoint) -> None:
        source = (point.dist.name, point.dist.version) if point.dist else (point.module, "local")
        plugin = Plugin(point.name, *source)
        key = f"{plugin} {point.value}"  # Unrelated packages may well pick one entry-point name.
        self._owners[key] = plugin
        with self.blaming(plugin, "failed to load"):
            self._manager.register(point.load(), key)
            self.plugins.append(plugin)
            for hook in self._manager.get_hookcallers(self._manager.get_plugin(key)) or ():
                if not hook.has_spec():
                    known = [name for name in vars(hookspecs) if name.startswith("refocal_")]
                    advice = suggest(hook.name, known)
                    self.report(f"The plugin {plugin} has an unknown hook {hook.name}. {advice}")

    def catalogue(self, kind: str, hook: str, name_of: Callable[[Any], str]) -> Catalogue[Any]:
        """Everything that a hook offers. `name_of` names an item, or raises if it is unusable."""
        if kind in self._catalogues:
            return self._catalogues[kind]
        catalogue = Catalogue[Any](kind, self.problems)
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            plugin = self._owners[implementation.plugin_name]
            with self.blaming(plugin, f"failed in {hook}"):
                for item in _listed(implementation.function()):
                    with self.blaming(plugin, f"has an unusable {kind}"):
                        catalogue.claims.setdefault(name_of(item), {}).setdefault(item, plugin)
        for name, claims in catalogue.claims.items():
            if len(claims) > 1:
                self.report(catalogue.dispute(name))
        self._catalogues[kind] = catalogue
        return catalogue


def _listed(offered: object) -> list[Any]:
    if isinstance(offered, str) or not isinstance(offered, Iterable):
        raise TypeError(f"it has to return a list, not {offered!r}")
    return list(offered)


def _component_name(offered: Any, base: type[Any]) -> str:
    if base not in getattr(offered, "__mro__", ()):
        raise TypeError(f"{offered!r} is not a subclass of refocal.{base.__name__}")
    if not isinstance(getattr(offered, "name", None), str):
        raise TypeError(f"{offered.__name__} has no name")
    if isabstract(offered):
        missing = ", ".join(sorted(offered.__abstractmethods__))
        raise TypeError(f"{offered.__name__} does not implement {missing}")
    return str(offered.name)


def _command_name(offered: Callable[..., None]) -> str:
    return offered.__name__.replace("_", "-")


@cache
def installed() -> Registry:
    """The plugins of this environment, refocal's own among them."""
    return Registry(entry_points(group="refocal"))
