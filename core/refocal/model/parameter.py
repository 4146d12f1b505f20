"""How a component declares a key whose value can be fitted to the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, get_args

import numpy as np

from refocal.components.component import Component
from refocal.errors import RefocalError


def _three_digits(value: float) -> float:
    return float(f"{value:.3g}")


@dataclass(frozen=True)
class Parameter:
    """A key and its search range. The fitter finds the value that best predicts held-out pixels.

    On a field, as in `Annotated[float | Auto, Parameter.between(0.05, 0.5)]`, it says what `auto`
    means. A component whose range depends on the data returns it from `parameters` instead.
    """

    values: tuple[float, ...]
    """The candidates, in rising order."""
    start: int | None = None
    """The index from which the search goes downhill. None tries every candidate."""
    key: str = ""
    is_logarithmic: bool = False
    refinements: int = 2
    """0 picks a candidate, 1 interpolates between them, and each further one tries closer ones."""
    iterations: tuple[int, int] = (28, 70)
    """The length of a trial restoration: with a solver's warm-up, and without one."""
    least_gains: tuple[float, float] = (0.0, 0.0)
    """The share of the loss that a step down, and a step up, has to gain."""
    knee: float = 0.0
    """The search ends at a step that gains less than this share of the best step's gain."""
    rounded: Callable[[float], float] = _three_digits
    """Turns the best value into the one that is used and recorded."""
    is_shared: bool = False
    """True for an operator's key that belongs to the instrument, so that a batch shares it."""
    trial_keys: tuple[tuple[str, object], ...] = ()
    """The component's other keys that differ in the trials, such as a finer grid."""

    @classmethod
    def between(cls, low: float, high: float) -> Self:
        """A range, which is searched in equal ratios if it is positive and else in equal steps."""
        values = (np.geomspace if low > 0 else np.linspace)(low, high, 7)
        return cls(tuple(values.tolist()), is_logarithmic=low > 0)

    @property
    def first_guess(self) -> float:
        return self.values[len(self.values) // 2 if self.start is None else self.start]


def declared_parameters(component: Component) -> list[Parameter]:
    """The parameters on those of a component's fields that are `auto`."""
    return [
        replace(_whole(mark) if int in get_args(field.annotation) else mark, key=key)
        for key, field in type(component).model_fields.items()
        for mark in field.metadata
        if isinstance(mark, Parameter) and getattr(component, key) == "auto"
    ]


def _whole(parameter: Parameter) -> Parameter:
    """The parameter for a key that takes only whole numbers."""
    values = tuple(sorted(set(map(round, parameter.values))))
    start = None if parameter.start is None else values.index(round(parameter.first_guess))
    return replace(parameter, values=values, start=start, refinements=0, rounded=round)


def with_first_guesses[AnyComponent: Component](component: AnyComponent) -> AnyComponent:
    """The component with a number for each declared parameter, so that it can be used."""
    guesses = {each.key: each.first_guess for each in declared_parameters(component)}
    return component.but(**guesses) if guesses else component


def require_values[AnyComponent: Component](component: AnyComponent) -> AnyComponent:
    """The component itself, unless it has a parameter that only data could give."""
    for parameter in declared_parameters(component):
        raise RefocalError(
            f"{component.plugin_hook[0]}.{parameter.key}: is auto, but there is no recorded image "
            "to fit it to. Give its value."
        )
    return component
