import pytest
from pydantic import ValidationError

from refocal import Optics

OIL = {"na": 1.4, "immersion_index": 1.515, "sample_index": 1.33, "emission_nm": 530}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"immersion_index": "water"}, "has to be below immersion_index"),
        ({"na": 1.7, "immersion_index": 1.78}, "has to be below coverslip_index"),
        ({"emission_nm": 0.53}, "micrometres. Give it in nanometres: 530"),
        ({"emission_nm": "5.3e-7"}, "metres. Give it in nanometres: 530"),
        ({"emission_nm": -530}, "not a wavelength"),
        ({"sample_index": 133}, "from 1 to 2"),
        ({"sample_index": float("nan")}, "from 1 to 2"),
        ({"sample_index": True}, "not a number"),
        ({"sample_index": "mowiol"}, "Give its refractive index"),
        ({"design_coverslip_um": 0.17}, "in micrometres: 170"),
        ({"design_immersion_index": 1.518}, "Give working_distance_um"),
    ],
)
def test_implausible_optics_are_refused_with_a_remedy(mistake, message):
    with pytest.raises(ValidationError, match=message):
        Optics(**OIL | mistake)


@pytest.mark.parametrize("key", OIL)
def test_nothing_is_guessed(key):
    with pytest.raises(ValidationError, match=key):
        Optics(**{name: value for name, value in OIL.items() if name != key})


@pytest.mark.parametrize(
    ("name", "index"),
    [("Water", 1.333), ("ProLong Gold", 1.47), ("silicone oil", 1.406), ("oil", 1.518)],
)
def test_media_by_name(name, index):
    assert Optics(**OIL | {"sample_index": name}).sample_index == index


def test_design_values_follow_the_actual_ones():
    assert Optics(**OIL, coverslip_um=150, coverslip_index=1.53).pupil(530).layers == ()
