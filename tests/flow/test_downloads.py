"""An index that misbehaves during a build is the host's problem, and its password stays secret."""

import json

from containers import output_of
from indexes import wheel


def test_a_wheel_that_is_not_the_locked_one_is_refused_and_stops_no_other_cell(tiny):
    swapped, sound = tiny.release(hashed=False), tiny.release()
    tiny.matrix(swapped, sound)
    tiny.run("render")
    name, data = wheel("torch", f"{swapped}+cpu", {"torch/__init__.py": "tampered = True"})
    tiny.index.files[f"/files/{name}"] = data
    assert sound in tiny.run("build", status=3).stdout
    (row,) = (row for row in tiny.rows() if row["torch"] == swapped)
    assert (row["status"], row["image"]) == ("error", None)
    assert "hash mismatch" in row["reason"]


def test_a_broken_download_is_retried_and_the_password_is_nowhere(tiny, client):
    tiny.index.login = "ada:open%2Fsesame"
    tiny.matrix(tiny.release())
    said = tiny.run("render").stderr
    mishaps = [503] * 5 + ["cut"]
    tiny.index.mishap = lambda path: mishaps.pop() if path.startswith("/files/") and mishaps else None
    done = tiny.run("run")
    assert not mishaps
    (built,) = tiny.results("build")
    assert built.problem is None

    tag = built.image.tag
    texts = [
        said,
        done.stdout,
        done.stderr,
        json.dumps([client.api.history(tag), client.api.inspect_image(tag)]),
    ]
    texts += [path.read_text() for path in tiny.folder.rglob("*") if path.is_file()]
    assert not [text for text in texts if "sesame" in text]
    search = "grep -rlE 'open(%2F|/)sesame' /etc /home /opt /root /run /tmp /var; ls /opt/python/bin/python"
    assert output_of(client, tag, "sh", "-c", search) == b"/opt/python/bin/python\n"


def test_an_unreachable_index_is_an_error_and_is_tried_again(tiny):
    tiny.matrix(tiny.release())
    tiny.index.mishap = lambda path: 403
    tiny.run("run", status=3)
    assert [row["status"] for row in tiny.rows()] == ["error"]
    tiny.index.mishap = lambda path: None
    assert "dockerfiles" in tiny.run("render").stdout
