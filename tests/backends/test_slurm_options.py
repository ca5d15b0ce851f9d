import pytest

from knowngood.backends.slurm.options import SbatchOptions
from knowngood.core.errors import InputError


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("--partition=gpu --gres=gpu:a100:2", 2),
        ("--gres gpu:1", 1),
        ("--gres=gpu", 1),
        ("--gres=gpu:a100", 1),
        ("--gres=tmp:10,gpu:4", 4),
        ("--gpus-per-node=h100:8", 8),
        ("--gpus=1", 1),
        ("-G 2", 2),
        ("-p cpu", None),
        ("", None),
    ],
)
def test_the_number_of_gpus(text, count):
    assert SbatchOptions.parse(text).gpu_count == count


def test_only_the_choice_of_hardware_makes_another_request():
    def request(text):
        return SbatchOptions.parse(text).request

    usual = request("--partition=gpu --gres=gpu:a100:2")
    assert request("--time 30 --gres gpu:a100:2 -A lab --partition=gpu") == usual
    assert request("--partition=gpu --gres=gpu:h100:2") != usual


@pytest.mark.parametrize("text", ["-N2", "--nodes 2", "--wrap=true", "-o log", "gpu", "--comment='open"])
def test_what_would_change_the_job_itself_is_refused(text):
    with pytest.raises(InputError, match="--slurm"):
        SbatchOptions.parse(text)
