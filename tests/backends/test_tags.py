"""The tag knowngood:<cell id>, and the tags that knowngood leaves alone."""

import json
import subprocess

from backends.places import each_of, place  # noqa: F401 (a fixture)
from indexes import wheel
from knowngood.backends.building.tags import own_tags

CHECK = """
[[smoke.check]]
name = "mine"
command = ["python", "-c", "import mine; assert mine.works"]
required = true
"""


@each_of("docker", "podman")
def test_the_plain_tag_stays_on_the_last_pass(place, name):  # noqa: F811
    at = place(name)
    tiny, backend = at.tiny, f"--backend={name}"
    for version, works in enumerate([False, True, False, True]):
        tiny.index.add("pypi/mine/", *wheel("mine", f"{version}.0", {"mine/__init__.py": f"works = {works}"}))

    def edit(version):
        """Changes what the cell installs, and not its id."""
        at.write(smoke=CHECK)
        matrix = tiny.folder / "matrix.toml"
        matrix.write_text(matrix.read_text().replace("[smoke]", 'requirements = "needs.txt"\n[smoke]', 1))
        (tiny.folder / "needs.txt").write_text(f"mine=={version}.0")

    def engine(*words):
        return subprocess.run([name, *words], env=tiny.environment(), capture_output=True, text=True)

    def image_id(tag):
        return next((each["Id"] for each in json.loads(engine("image", "inspect", tag).stdout or "[]")), None)

    def newest():
        return tiny.results("build")[-1].image.tag

    def is_on(tag):
        return image_id(plain) == image_id(tag) is not None

    edit(0)
    plain = tiny.run("build", backend).stdout.strip()
    assert plain == f"knowngood:{at.row()['id']}"
    at.run()
    assert at.row()["status"] == "failed" and is_on(newest())

    edit(1)
    at.run()
    first = newest()
    assert at.row()["status"] == "cpu-only" and is_on(first)

    edit(2)
    assert tiny.run("build", backend).stdout.strip() == newest() != first
    assert is_on(first)
    at.run()
    assert at.row()["status"] == "failed" and is_on(first)

    edit(3)
    at.run()
    last = newest()
    assert last != first and is_on(last)

    edit(1)
    at.run()
    assert is_on(first)
    edit(2)
    at.run("--drop")
    assert is_on(first)

    # The user's own tag keeps a dropped image, and the plain tag goes to the pass that is left.
    theirs = f"team/images:{at.row()['id']}"
    assert engine("tag", last, theirs).returncode == 0
    try:
        edit(3)
        at.run("--drop")
        assert image_id(theirs) and not image_id(last) and is_on(first)
    finally:
        engine("rmi", theirs)


def test_only_the_tags_of_a_build_or_a_push_are_knowngoods():
    cell, exact = "py3.10-torch2.1.2-cu121", "py3.10-torch2.1.2-cu121-0123456789ab"
    ours = [f"{repository}:{name}" for repository in ("host/pushed", "knowngood") for name in (cell, exact)]
    theirs = ["knowngood:keep", f"knowngood:{cell}-mine", f"team/images:{cell}", f"team/local:{exact}"]
    digests = ["host/pushed@sha256:0", "team/images@sha256:0"]
    assert own_tags([*ours, *theirs], {}, digests) == ours
    assert own_tags(theirs, {"org.opencontainers.image.title": cell}, digests) == []
