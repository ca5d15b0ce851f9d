import pytest

from knowngood.facts.modules import distribution_of, distributions_of


@pytest.mark.parametrize(
    ("module", "distribution"),
    [
        ("sklearn.metrics", "scikit-learn"),
        ("PIL", "pillow"),
        ("torch.utils.tensorboard.writer", "tensorboard"),
        ("google.protobuf.message", "protobuf"),
        ("google", None),
        ("torch.utils", None),
        ("pil", None),
    ],
)
def test_the_longest_known_prefix_decides(module, distribution):
    assert distribution_of(module) == distribution


def test_a_module_whose_namesake_on_pypi_is_a_strangers_has_no_distribution():
    assert (distributions_of("apex.amp"), distributions_of("unheard_of")) == ((), None)
