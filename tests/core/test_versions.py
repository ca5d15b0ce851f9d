import pytest

from knowngood.core.versions import distance, nearest_first


@pytest.mark.parametrize(
    ("wanted", "order"),
    [
        ("2.0.0", ["2.0.0", "2.0.1", "2.4.0", "1.13.1", "1.12.1"]),
        ("2.1.1", ["2.1.2", "2.1.0", "2.2.0", "2.2.2", "2.0.1", "2.0.0"]),
        ("3.9", ["3.10", "3.8", "3.11", "2.7"]),
        ("12.1", ["12.4", "11.8", "11.3", "cpu"]),
        ("2.0.0", ["2.1.0", "1.7.2", "2.0.0rc4", "2.0.0rc3"]),
        ("2.0.0rc3", ["2.0.0rc3", "2.0.0", "2.0.0rc4"]),
        (None, ["2.1.0", "1.13.1", "1.9.0", "2.2.0rc1"]),
    ],
)
def test_the_order_of_nearness(wanted, order):
    assert nearest_first(wanted, order) == nearest_first(wanted, reversed(order)) == order


def test_an_absent_version_is_far():
    assert distance("2.1", "2.1.0") < distance("2.1", "1.0.0") < distance("2.1", None)
