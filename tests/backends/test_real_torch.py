from pathlib import Path

import pytest

from knowngood.backends.docker import found
from knowngood.backends.docker.machine import engine_machine
from knowngood.core.model import SmokeSettings, UserCheck
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.evidence.outcomes import outcome
from knowngood.trials.plan import plan_trials
from trials.stand_ins import run_in_docker

EXAMPLE = Path(__file__).parents[2] / "examples" / "own-check"


@pytest.fixture
def image(client, host_client, torch_image):
    """The torch image on the host's engine, where containers can reach each other."""
    if client is host_client:
        yield torch_image
        return
    built = client.images.get(torch_image)
    # By its id, so that no tag of the host's moves.
    host_client.images.load(built.save())
    host_client.api.tag(built.id, "knowngood-test", "two-nodes")
    yield "knowngood-test:two-nodes"
    host_client.images.remove("knowngood-test:two-nodes")


def test_two_nodes_pass_and_the_example_shows_its_bug(host_client, image, owned, tmp_path):
    checks = (
        UserCheck("late-unused", "train.py", required=False),
        UserCheck("fixed", "train.py", args=("--find-unused-parameters",)),
        UserCheck("command", command=("grep", "-q", "STEPS", "train.py"), files=("train.py",)),
    )
    smoke = SmokeSettings(levels=("multi-node-cpu",), checks=checks)
    subject = found.of_image(host_client, image, None)
    (trial,) = plan_trials(subject, engine_machine(host_client), smoke)

    result = run_in_docker(host_client, subject, trial, smoke, EXAMPLE, tmp_path / "log")

    verdict = judge(result, PassCriteria.of(smoke, EXAMPLE))
    assert verdict.status == "passed", verdict
    assert (result.versions["torch"], result.host.nodes, result.host.machines) == ("1.12.1", 2, 1)
    outcomes = {run.name: outcome(run, 2) for run in result.attempts[0].checks}
    assert [outcomes[check.name].status for check in checks] == ["failed", "passed", "passed"]
    proves_two_nodes = {run.name: run.several_ranks for run in result.attempts[0].checks}
    assert (proves_two_nodes["fixed"], proves_two_nodes["command"]) == (True, False)
    assert "Expected to have finished reduction" in outcomes["late-unused"].detail
    assert outcomes["late-unused"].where == " on rank 1"
    assert owned(engine=host_client) == []
