import re

import pytest
from msgspec.structs import replace

from knowngood.backends.docker.client import connect, inspect_image
from knowngood.backends.docker.registry import check_repository, pull_image, push_image
from knowngood.backends.oci import image_content
from knowngood.core.errors import HostError, InputError
from knowngood.trials.backend import ImageGone
from publish.samples import Project, snapshot
from registry import PASSWORD, forget

MATRIX = """
[matrix]
python = ["3.8", "3.9", "3.10"]
torch = ["2.0.1", "2.1.2"]
"""


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, MATRIX)


def writes(registry):
    return len(re.findall(r'"(?:PUT|POST|PATCH) ', registry.log.read_text()))


def test_an_image_comes_back_by_its_digest(client, registry, tiny_image):
    image = tiny_image()
    pushed = push_image(client, image, registry.repository(), "cell")
    assert re.fullmatch(rf"{registry.repository()}@sha256:\w{{64}}", pushed.pushed)
    assert registry.tags() == [f"cell-{image.content[:12]}"]
    forget(client, image.id)
    with pytest.raises(ImageGone):
        pull_image(client, image)
    assert pull_image(client, pushed) == pushed
    assert image_content(inspect_image(client, image.tag)) == image.content


def test_a_digest_with_other_content_is_refused(client, registry, tiny_image):
    wanted, other = tiny_image(), push_image(client, tiny_image(), registry.repository(), "cell")
    forget(client, wanted.id)
    with pytest.raises(HostError, match="does not hold the content"):
        pull_image(client, replace(wanted, pushed=other.pushed))
    assert inspect_image(client, wanted.tag) is None


def test_a_moved_tag_does_not_change_what_is_pushed(client, registry, tiny_image):
    tested, other = tiny_image(), tiny_image()
    client.api.tag(other.id, *tested.tag.split(":"))
    pushed = push_image(client, tested, registry.repository(), "cell").pushed
    assert inspect_image(client, pushed)["Id"] == tested.id


def test_a_registry_that_reports_another_digest_is_an_error(client, registry, tiny_image, monkeypatch):
    image = tiny_image()
    monkeypatch.setattr(client.api, "inspect_distribution", lambda _: {"Descriptor": {"digest": "sha256:0"}})
    with pytest.raises(HostError, match="the registry holds"):
        push_image(client, image, registry.repository(), "cell")
    assert inspect_image(client, image.id)["RepoTags"] == [image.tag]


def test_a_dropped_image_moves_to_another_registry(client, start_registry, tiny_image):
    first, second = start_registry(), start_registry()
    image = push_image(client, tiny_image(), first.repository(), "cell")
    forget(client, image.id)
    assert push_image(client, image, first.repository(), "cell") == image
    assert inspect_image(client, image.id) is None
    moved = push_image(client, image, second.repository(), "cell")
    assert moved.pushed == image.pushed.replace(first.address, second.address)


@pytest.mark.parametrize(
    "name",
    [
        "",
        "https://example.org/a",
        "example.org/A",
        "example.org/a:tag",
        "me:opal@example.org/a",
        "localhost:5000",
    ],
)
def test_a_bad_repository_is_named_as_such(name):
    with pytest.raises(InputError) as caught:
        check_repository(name)
    assert "opal" not in caught.value.message


def test_only_passed_images_are_pushed_and_a_repeat_sends_nothing(client, project, registry, tiny_image):
    passed, cpu_only, failed, flaky, stale, gone = project.cells
    images = {cell.id: tiny_image() for cell in project.cells}
    project.test(passed, images[passed.id], level="gpu")
    for cell in (cpu_only, failed, stale, gone):
        project.test(cell, images[cell.id])
    project.test(failed, images[failed.id], ["failed", "failed"], level="gpu")
    project.test(flaky, images[flaky.id], ["failed", "passed"])
    lock = project.plan.recipes_dir / stale.id / "lock.json"
    lock.write_text(lock.read_text().replace("4.9.0", "4.9.1"))
    forget(client, images[gone.id].id)
    client.api.tag(tiny_image().id, *images[gone.id].tag.split(":"))

    done = project.publish("--registry", registry.repository())
    assert done.returncode == 0, done.stderr
    assert f"{gone.id}: not pushed" in done.stderr
    table = project.published()
    statuses = ["passed", "cpu-only", "failed", "flaky", "stale", "cpu-only"]
    assert [table[cell.id]["status"] for cell in project.cells] == statuses
    expected = [passed.id, cpu_only.id]
    assert registry.tags() == sorted([*expected, *(f"{id}-{images[id].content[:12]}" for id in expected)])
    assert [id for id, cell in table.items() if "@" in (cell["image"] or "")] == expected

    picked = project.knowngood("pick", "--gpu", "A100", "--driver", "535.104.05")
    assert picked.stdout.strip() == table[passed.id]["image"], picked.stderr
    before = writes(registry), snapshot(project.site), snapshot(project.plan.results_dir)
    assert project.publish("--registry", registry.repository()).returncode == 0
    assert (writes(registry), snapshot(project.site), snapshot(project.plan.results_dir)) == before
    assert before[0] > 0


def test_each_hosts_build_is_pushed_and_the_cells_tag_names_the_gpu_proof(
    project, registry, tiny_image, client
):
    cell, on_gpu, on_cpu = project.cells[0], tiny_image(), tiny_image()
    project.test(cell, on_gpu, level="gpu", host="one")
    project.test(cell, on_cpu, host="two")
    assert project.publish("--registry", registry.repository()).returncode == 0
    evidence = {each["level"]: each["image"] for each in project.published()[cell.id]["evidence"]}
    assert {level: inspect_image(client, image)["Id"] for level, image in evidence.items()} == {
        "gpu": on_gpu.id,
        "cpu": on_cpu.id,
    }
    held = client.api.inspect_distribution(f"{registry.repository()}:{cell.id}")["Descriptor"]["digest"]
    assert evidence["gpu"].endswith(held)


def test_a_password_comes_from_dockers_login(
    client, project, start_registry, tiny_image, tmp_path, monkeypatch
):
    registry, image, cell = start_registry(password=True), tiny_image(), project.cells[0]
    assert project.publish().returncode == 0
    project.test(cell, image)
    before = snapshot(project.site)
    arguments = ("--registry", registry.repository())

    refused = project.publish(*arguments, DOCKER_CONFIG=registry.docker_config(tmp_path / "bad", "wrong"))
    assert refused.returncode == 3
    assert f"docker login {registry.address}" in refused.stderr
    assert snapshot(project.site) == before
    assert inspect_image(client, image.id)["RepoTags"] == [image.tag]

    monkeypatch.setenv("DOCKER_CONFIG", registry.docker_config(tmp_path / "good"))
    done = project.publish(*arguments)
    assert done.returncode == 0, done.stderr
    written = [*snapshot(project.site).values(), *snapshot(project.plan.results_dir).values()]
    assert PASSWORD.encode() not in b"".join(filter(None, written))
    forget(client, image.id)
    pull_image(connect(), replace(image, pushed=project.published()[cell.id]["image"]))
    assert image_content(inspect_image(client, image.tag)) == image.content


def test_a_registry_that_is_down_leaves_the_site_whole(project, registry, tiny_image):
    project.test(project.cells[0], tiny_image())
    assert project.publish("--registry", registry.repository()).returncode == 0
    before = snapshot(project.site)
    project.test(project.cells[1], tiny_image())
    registry.stop()
    done = project.publish("--registry", registry.repository())
    assert (done.returncode, "cannot push" in done.stderr, "Traceback" in done.stderr) == (3, True, False)
    assert snapshot(project.site) == before
