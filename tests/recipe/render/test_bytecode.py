import os
import subprocess
import sys

from knowngood.recipe.render.scripts import bytecode

COMPILED = ("top.py", "torch/nn/linear.py", "torch/testing/__init__.py", "lib/test/client.py", "lib/tests.py")
LEFT = ("sympy/core/tests/test_add.py", "sympy/tests/deep/a.py", "torch/testing/_internal/common.py")


def test_all_but_tests_and_faulty_files_are_compiled_once_and_again_when_replaced(tmp_path):
    for name, text in {**dict.fromkeys(COMPILED + LEFT, "x = 1 is 1"), "python2.py": "print 1"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def compiled():
        command = [sys.executable, "-I", "-S", bytecode.__file__, tmp_path]
        assert subprocess.check_output(command, stderr=subprocess.STDOUT) == b""
        sources = {
            path.parents[1] / f"{path.name.split('.')[0]}.py": path for path in tmp_path.rglob("*.pyc")
        }
        return {str(source.relative_to(tmp_path)): path.stat().st_ino for source, path in sources.items()}

    first = compiled()
    assert first.keys() == set(COMPILED)
    os.utime(tmp_path / "top.py", (1, 1))
    assert [name for name, inode in compiled().items() if inode != first[name]] == ["top.py"]
