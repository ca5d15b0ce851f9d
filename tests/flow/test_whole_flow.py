"""Real torch, torchvision and mmcv, from a matrix file to a picked image."""

import json
import shutil

from commands import run_knowngood


def test_a_real_cell_is_tested_tabled_picked_and_then_left_alone(torch_matrix, client, tmp_path):
    shutil.copytree(torch_matrix.parent, tmp_path, dirs_exist_ok=True)
    matrix = tmp_path / "matrix.toml"
    matrix.write_text(matrix.read_text() + '[smoke]\nlevels = ["cpu", "multi-cpu", "gpu"]\n')

    def knowngood(*arguments, status=0):
        return run_knowngood(tmp_path, *arguments, status=status).stdout

    knowngood("run", "--require-level", "multi-cpu")
    (row,) = json.loads(knowngood("table", "--format", "json"))["cells"]
    assert row["status"] == "cpu-only"
    assert [row["levels"][level] for level in ("cpu", "multi-cpu", "gpu")] == ["passed", "passed", "not-run"]
    checks = {check["name"]: check["status"] for check in row["checks"] if check["level"] == "cpu"}
    assert (checks["mmcv-nms"], checks["index-reduce-int64"]) == ("passed", "failed")

    picked = client.images.get(knowngood("pick", "--level", "cpu").strip())
    assert picked.labels["dev.knowngood.recipe"] == row["recipe"]
    assert knowngood("pick", "--gpu", "V100", status=1) == ""

    records = sorted(tmp_path.glob("results/*/*.json"))
    knowngood("run", "--require-level", "gpu", status=1)
    assert sorted(tmp_path.glob("results/*/*.json")) == records

    # A check of the user's is all that runs when it is added or changed, and the cell waits for it.
    settings = matrix.read_text()
    matrix.write_text(
        f'{settings}[[smoke.check]]\nname = "mine"\nscript = "mine.py"\nlevels = ["multi-cpu"]\n'
    )
    for script, status in (("raise SystemExit(1)", 1), ("import torch", 0)):
        (tmp_path / "mine.py").write_text(script)
        assert knowngood("pick", status=1) == ""
        knowngood("run")
        knowngood("pick", status=status)
    added = [
        json.loads(path.read_text()) for path in sorted(tmp_path.glob("results/*/*.json"))[len(records) :]
    ]
    assert [[run["name"] for run in result["attempts"][-1]["checks"]] for result in added] == [["mine"]] * 2

    matrix.write_text(settings + 'require = ["index-reduce-int64"]\n')
    assert knowngood("pick", "--level", "cpu", status=1) == ""
