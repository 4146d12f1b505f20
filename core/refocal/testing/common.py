"""What every component has to do."""

import pickle
from typing import Any

import numpy as np
import pytest
from numpy.typing import ArrayLike

from refocal.arrays.device import Device
from refocal.arrays.select import select_device
from refocal.components.component import Component
from refocal.components.locations import Location
from refocal.components.registry import installed, summary
from refocal.components.validation import validate
from refocal.recipe.dump import plain
from refocal.recipe.schema import model_schema
from refocal.recipe.yaml_text import format_yaml, parse_yaml


def assert_close(actual: ArrayLike, expected: ArrayLike, tolerance: float, promise: str) -> None:
    """Asserts a relative L2 distance within the tolerance. Any value that is not finite fails."""
    found, wanted = np.asarray(actual, float), np.asarray(expected, float)
    assert found.shape == wanted.shape, f"{promise}, but the shapes differ"
    distance, size = np.linalg.norm(found - wanted), np.linalg.norm(wanted)
    assert distance <= tolerance * size, f"{promise}, but it is off by {distance:.3g} in {size:.3g}"


class ComponentConformance:
    """The tests of any component. Each suite supplies `component` from its own fixture."""

    def test_is_installed_under_its_name(self, component: Component) -> None:
        assert installed().components(type(component))[component.name] is type(component)

    def test_is_documented(self, component: Component) -> None:
        assert summary(type(component)), "the class needs a docstring"
        keys = model_schema(type(component))["properties"]
        undescribed = [key for key, schema in keys.items() if not schema.get("description")]
        assert not undescribed, "every key needs a description"

    def test_survives_a_run_record(self, component: Component) -> None:
        keys = parse_yaml(format_yaml(plain(component)), Location())
        del keys["name"]
        assert plain(validate(type(component), keys)) == plain(component)

    def test_can_be_sent_to_a_worker(self, component: Component) -> None:
        assert plain(through_pickle(component)) == plain(component)


class DeviceConformance(ComponentConformance):
    @pytest.fixture(params=["cpu", "gpu"])
    def device(self, request: pytest.FixtureRequest) -> Device:
        """The CPU, and a GPU if there is one. Override it to test on other devices."""
        if request.param == "gpu":
            pytest.importorskip("cupy")
        return select_device(request.param)


def through_pickle(value: Any) -> Any:
    return pickle.loads(pickle.dumps(value))
