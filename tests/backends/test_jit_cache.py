"""The cache of compiled PTX on the real engine. A shell script stands for the suite and the driver."""

import json

import pytest
from msgspec import structs

from knowngood.backends.docker import jit_cache, sandbox
from knowngood.backends.oci import image_content
from knowngood.core.model import SmokeSettings
from knowngood.evidence.criteria import PassCriteria
from knowngood.evidence.levels import judge
from knowngood.evidence.record import Host, Image
from knowngood.trials.plan import compiles_ptx
from trials.stand_ins import SUBJECT, VERSIONS, report, run_in_docker, trial_at

OLD_TORCH = structs.replace(SUBJECT, versions=VERSIONS | {"torch": "1.4.0", "cuda": "10.1"})
# Adds a line to a file in the cache, and says how many there are then.
COMPILE = """set -e; [ "$(id -u)" != 0 ]; [ "$CUDA_CACHE_MAXSIZE" = 4294967296 ]
    mkdir -p "$CUDA_CACHE_PATH/a"; echo >> "$CUDA_CACHE_PATH/a/code"
    echo "lines: $(wc -l < "$CUDA_CACHE_PATH/a/code")" >&2"""


@pytest.fixture
def new_image(client, shell_image):
    made = []

    def make():
        source = client.api.create_container(shell_image.id, entrypoint=["true"])["Id"]
        made.append(client.api.commit(source, changes=[f"ENV NUMBER={len(made)}"])["Id"])
        client.api.remove_container(source)
        return Image("shell", made[-1], image_content(client.api.inspect_image(made[-1])))

    yield make
    jit_cache.remove(client, [name for name, image in jit_cache.volumes(client).items() if image in made])
    for image in set(made) & set(client.api.images(all=True, quiet=True)):
        client.api.remove_image(image, noprune=True)


@pytest.fixture
def attempt(client, owned, tmp_path, monkeypatch):
    """Runs a level with all but the GPU itself. Gives its status and what each container counted."""
    placement = sandbox._placement
    monkeypatch.setattr(sandbox, "_placement", lambda node: placement(structs.replace(node, gpus=())))

    def attempt(image, level="gpu", script=COMPILE, subject=OLD_TORCH, env=(), failing=None):
        document = report(level, range(1 + level.startswith("multi")), failing=failing, of=subject.versions)
        suite = ("SUITE", f"{script}\necho '{json.dumps(document)}'")
        smoke, log = SmokeSettings(env=(suite, *env), share_gpus=True), tmp_path / "log"
        log.write_text("")
        subject = structs.replace(subject, image=image)
        result = run_in_docker(client, subject, trial_at(level, subject=subject), smoke, tmp_path, log)
        assert result.settings.env == dict(smoke.env)
        counts = [int(line.split()[1]) for line in log.read_text().splitlines() if line.startswith("lines:")]
        return judge(result, PassCriteria.of(smoke, tmp_path)).status, counts

    return attempt


def cached(client, *images):
    return [image.id in jit_cache.volumes(client).values() for image in images]


def test_the_cache_outlasts_levels_and_retries_and_is_one_images_own(attempt, new_image, client):
    one, other = new_image(), new_image()
    assert attempt(one) == ("passed", [1])
    assert attempt(one, "multi-gpu", failing="wrong value") == ("failed", [2, 3])
    assert attempt(other) == ("passed", [1])
    assert attempt(one) == ("passed", [4])

    jit_cache.remove(client, [name for name, image in jit_cache.volumes(client).items() if image == one.id])
    assert cached(client, one, other) == [False, True]
    assert attempt(one) == ("passed", [1])


def test_the_cache_of_an_image_that_is_gone_goes_too(attempt, new_image, client):
    old, new = new_image(), new_image()
    attempt(old)
    assert cached(client, old, new) == [True, False]
    client.api.remove_image(old.id, noprune=True)
    attempt(new)
    assert cached(client, old, new) == [False, True]


def test_there_is_no_volume_where_it_is_of_no_use(attempt, new_image, client):
    image, unset = new_image(), '[ -z "$CUDA_CACHE_PATH" ] || exit 1'
    assert attempt(image, "cpu", unset)[0] == "passed"
    assert attempt(image, "gpu", unset, SUBJECT)[0] == "passed"
    assert attempt(image, env=[("CUDA_CACHE_PATH", "/tmp/mine")]) == ("passed", [1])
    assert cached(client, image) == [False]


@pytest.mark.parametrize(
    ("subject", "sm", "expected"),
    [
        (OLD_TORCH, "8.0", True),
        (OLD_TORCH, "7.5", False),
        (OLD_TORCH, None, False),
        (SUBJECT, "8.9", False),
        (structs.replace(SUBJECT, extensions={"mmcv": ("8.0", "8.6+PTX")}), "9.0", True),
        (structs.replace(SUBJECT, extensions={"mmcv": ("8.0", "8.6+PTX")}), "8.6", False),
    ],
)
def test_which_tests_compile_ptx(subject, sm, expected):
    assert compiles_ptx(subject, Host(sm=sm)) is expected
