"""What is asked of Ray, for clusters that this machine cannot be. None of it is evidence about a GPU."""

from knowngood.backends import network
from knowngood.backends.ray.placement import Member, machines, plan_placements, to_build
from knowngood.core.model import SmokeSettings
from knowngood.trials.machine import Machine
from knowngood.trials.nvidia import Gpu
from knowngood.trials.plan import Subject

SUBJECT = Subject("cell", "inputs", "recipe", None, {"cuda": "12.1", "torch": "2.1.2"})
SM = {"A100": "8.0", "V100": "7.0", "K80": "3.7"}


def member(name, *gpus, driver="535.104.05", cpus=32, engine=None, boot=None):
    found = tuple(Gpu(number, f"GPU-{number}", gpu, SM[gpu]) for number, gpu in enumerate(gpus))
    return Member(name, name, cpus, Machine(engine or name, found, driver), boot or name)


def asked(level, *members, **settings):
    """By kind of GPU: the members, how many of them and how many GPUs on each; or why it cannot run."""
    return {
        gpu: ("".join(each.id for each in placement.need.among), placement.need.nodes, placement.need.gpus)
        if placement.need
        else placement.trial.blocked.reason
        for (_, gpu, _), placement in plan_placements(
            SUBJECT, members, SmokeSettings(levels=(level,), **settings)
        ).items()
    }


def test_one_order_for_each_kind_of_gpu():
    members = member("a", "A100"), member("b", "A100", "A100"), member("c", "V100"), member("d")
    assert asked("cpu", *members) == {None: ("abcd", 1, 0)}
    assert asked("gpu", *members) == {"A100": ("ab", 1, 1), "V100": ("c", 1, 1)}
    assert asked("multi-gpu", *members) == {
        "A100": ("b", 1, 2),
        "V100": "it needs 2 GPUs, and this host has 1",
    }
    assert asked("gpu", member("d")) == {None: "no GPU on this host"}


def test_nodes_that_cannot_run_the_image_are_passed_over():
    old = member("a", "A100", driver="470.82.01")
    assert asked("gpu", old, member("b", "A100"))["A100"] == ("b", 1, 1)
    assert "too old" in asked("gpu", old)["A100"]
    assert "no kernels" in asked("gpu", member("a", "K80"))["K80"]


def test_several_nodes_mean_several_machines_where_there_are_any():
    one, two = member("a", "A100"), member("b", "A100", "A100")
    assert asked("multi-node-gpu", one, two) == {"A100": ("ab", 2, 1)}
    assert asked("multi-node-gpu", two, member("c", "V100"))["A100"] == ("b", 1, 2)
    assert asked("multi-node-gpu", one, two, member("c", "A100", "A100"), gpu_count=4)["A100"] == ("bc", 2, 2)
    assert asked("multi-node-cpu", one, member("t", boot="a"), two) == {None: ("ab", 2, 0)}


def test_nodes_that_share_an_engine_or_a_kernel_are_one_machine():
    assert len(machines([member("a"), member("b", engine="a"), member("c", boot="a")])) == 1
    assert len(machines([member("a"), member("b")])) == 2


def test_a_mixed_node_is_asked_for_enough_to_hold_the_kind():
    mixed = member("m", "V100", "V100", "A100")
    assert asked("gpu", mixed) == {"V100": ("m", 1, 2), "A100": ("m", 1, 3)}
    assert asked("gpu", mixed, member("a", "A100"))["A100"] == ("a", 1, 1)


def test_a_build_fits_every_node_and_jobs_bounds_a_large_one():
    assert to_build([member("a", cpus=2), member("b")], jobs=3).cpus == 2
    assert to_build([member("a", cpus=128)], jobs=8).cpus == 16


def test_collectives_are_told_the_interface_of_the_nodes_address():
    assert network.environment("127.0.0.2") == {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}
    assert network.environment("203.0.113.9") == network.environment("a-name") == {}
