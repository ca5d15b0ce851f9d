import pytest

from knowngood.project.source import Contents


@pytest.mark.parametrize(
    ("files", "kernels"),
    [
        ({"setup.py": "CUDAExtension", "a/k.cu": ""}, "built"),
        ({"setup.py": "import tools", "tools.py": "CUDAExtension(name)", "a/k.cu": ""}, "built"),
        ({"pyproject.toml": "", "CMakeLists.txt": "project(a LANGUAGES CXX CUDA)", "k.cu": ""}, "built"),
        ({"setup.py": "", "a/ops.py": "torch.utils.cpp_extension.load()", "a/k.cu": ""}, "at-run-time"),
        ({"setup.py": "CUDAExtension"}, "none"),
        ({"setup.py": "CUDAExtension", "other/setup.py": "CUDAExtension", "other/k.cu": ""}, "none"),
    ],
)
def test_when_a_source_has_kernels(files, kernels):
    assert Contents([*files], lambda name: files[name].encode() if name in files else None).kernels == kernels
