"""The versions that a fix names."""

import pytest
from packaging.specifiers import SpecifierSet

from knowngood.explain import diagnose

NO_KERNEL = "RuntimeError: CUDA error: no kernel image is available for execution on the device"
ILLEGAL = "[E ProcessGroupNCCL.cpp:1897] what(): CUDA error: an illegal memory access was encountered"
XFORMERS = (
    "WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions. xFormers was built for:\n"
    "    PyTorch 2.0.1+cu118 with CUDA 1108 (you have {})\n"
)


def report(gpu, torch):
    return f"PyTorch version: {torch}\nGPU 0: {gpu}\n"


def warning(sm, supported):
    return (
        f"A GPU with CUDA capability {sm} is not compatible with the current PyTorch installation.\n"
        f"The current PyTorch install supports CUDA capabilities {supported}.\n"
    )


@pytest.mark.parametrize(
    ("text", "words", "wants"),
    [
        (warning("sm_120", "sm_86 sm_90"), "torch 2.7 or later", {"torch": ">=2.7", "cuda": ">=12.8"}),
        (warning("sm_90", "sm_80 sm_86"), "CUDA 11.8 or later", {"torch": ">=2.0", "cuda": ">=11.8"}),
        (warning("sm_61", "sm_75 sm_120"), "+cu126", {"cuda": "<=12.6"}),
        (warning("sm_87", "sm_80 sm_86"), "Jetson", {}),
        (report("RTX 5090", "2.6.0+cu124") + NO_KERNEL, "torch 2.7", {"torch": ">=2.7", "cuda": ">=12.8"}),
        (report("RTX 5090", "2.8.0+cu128") + NO_KERNEL, "TORCH_CUDA_ARCH_LIST=12.0", {}),
        (f"Device: NVIDIA GeForce RTX 5080\n{NO_KERNEL}", "sm_120 needs torch 2.7", {}),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_120'", "CUDA 12.8", {"cuda": ">=12.8"}),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_35'", "to 11.8", {"cuda": ">=9.0,<=11.8"}),
        ("ValueError: Unknown CUDA arch (8.9) or GPU not supported", "torch 2.0", {"cuda": ">=11.8"}),
        (
            report("RTX 5090", "2.4.1+cu121") + "nvrtc: error: invalid value for --gpu-architecture",
            "CUDA 12.8",
            {"cuda": ">=12.8"},
        ),
        (
            report("RTX 4090", "1.13.1+cu117") + "RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR",
            "sm_89 needs CUDA 11.8",
            {"cuda": ">=11.8"},
        ),
        (report("RTX 4090", "2.1.2+cu121") + "RuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR", "PATH", {}),
        (report("RTX 5090", "2.7.0+cu128") + ILLEGAL, "nvidia-nccl-cu12>=2.26.5", {"torch": ">=2.8"}),
        (report("RTX 5090", "2.8.0+cu128") + ILLEGAL, "Check the labels", {}),
        (report("Tesla V100", "2.1.2+cu121") + ILLEGAL, "Check the labels", {}),
        (
            "The detected CUDA version (12.1) mismatches the version that was used to compile\n"
            "PyTorch (11.7).",
            "CUDA 11.7 toolkit, or keep nvcc 12.1 and install a build such as torch 2.5.1+cu121",
            {},
        ),
        ("#error -- unsupported GNU version! gcc versions later than 11 are not supported!", "gcc 11", {}),
        ("RuntimeError: The NVIDIA driver on your system is too old (found version 11040).", "+cu113", {}),
        (
            "PyTorch version: 2.4.1\nRuntimeError: operator torchvision::nms does not exist",
            "torchvision 0.19.1",
            {},
        ),
        (XFORMERS.format("2.1.2+cu121"), "xformers 0.0.23.post1", {"xformers": "==0.0.23.post1"}),
        (XFORMERS.format("2.0.1+cpu"), "install torch 2.0.1+cu118", {}),
        (
            "Could not find the bitsandbytes CUDA binary at PosixPath('/e/libbitsandbytes_cuda128.so')",
            "bitsandbytes>=0.45.3",
            {"bitsandbytes": ">=0.45.3"},
        ),
    ],
)
def test_a_fix_names_the_versions_for_this_log(text, words, wants):
    found = diagnose(text)[0]
    assert words in found.fix
    assert found.wants == wants


@pytest.mark.parametrize(
    "text",
    [
        warning("sm_86", "sm_75 sm_80"),
        "Found GPU0 NVIDIA GB10 which is of compute capability (CC) 12.1.\n"
        "- 12.0 which supports hardware CC >=12.0,<13.0",
        "Found GPU0 NVIDIA GB10 which is of compute capability (CC) 12.1.\n"
        "Your installed torch==2.13.0+cu130 does not include kernels for this GPU.",
    ],
)
def test_a_gpu_that_runs_the_listed_kernels_is_no_finding(text):
    assert diagnose(text) == []
    assert [found.id for found in diagnose(f"{text}\n{NO_KERNEL}")] == ["no-kernel-image"]


def test_the_same_warning_is_a_finding_when_the_kernels_stop_short():
    text = "Found GPU0 NVIDIA GB10 which is of cuda capability 12.1.\nsupported is\n(5.0) - (9.0)"
    assert diagnose(text)[0].wants == {"torch": ">=2.7", "cuda": ">=12.8"}


@pytest.mark.parametrize(
    ("error", "library", "works", "fails"),
    [
        ("cannot import name 'AdamW' from 'transformers'", "transformers", "4.49.0", "4.50.0"),
        ("cannot import name 'EncoderDecoderCache' from 'transformers'", "transformers", "4.43.0", "4.42.4"),
        ("No module named 'huggingface_hub.utils._errors'", "huggingface-hub", "0.24.7", "0.25.0"),
        ("cannot import name 'prepare_model_for_int8_training' from 'peft'", "peft", "0.9.0", "0.10.0"),
        ("'DynamicCache' object has no attribute 'get_max_length'", "transformers", "4.48.3", "4.49.0"),
        ("module transformers has no attribute LlamaTokenizer", "transformers", "4.28.0", "4.27.4"),
        ("has model type `qwen3` but Transformers does not recognize", "transformers", "4.51.0", "4.50.3"),
        (
            "Accelerator.__init__() got an unexpected keyword argument 'dispatch_batches'",
            "accelerate",
            "0.34.2",
            "1.0.0",
        ),
        (
            "hf_hub_download() got an unexpected keyword argument 'use_auth_token'",
            "huggingface-hub",
            "0.36.0",
            "1.0.0",
        ),
        ("No module named 'torchvision.transforms.functional_tensor'", "torchvision", "0.16.2", "0.17.0"),
        ("module 'torch.library' has no attribute 'register_fake'", "torch", "2.4.0", "2.3.1"),
        ("module 'torch.amp' has no attribute 'GradScaler'", "torch", "2.3.0", "2.2.2"),
        ("module 'torch' has no attribute 'compile'", "torch", "2.0.0", "1.13.1"),
        ("No module named 'imghdr'", "python", "3.12", "3.13"),
    ],
)
def test_a_missing_name_gives_the_releases_that_have_it(error, library, works, fails):
    (found,) = diagnose(f"Error: {error}")
    assert works in SpecifierSet(found.wants[library])
    assert fails not in SpecifierSet(found.wants[library])
    assert f"{library}{found.wants[library]}" in found.fix


def test_a_name_that_no_release_had_gives_no_version():
    (found,) = diagnose("ImportError: cannot import name 'AutoModle' from 'transformers'")
    assert (found.wants, "spelling" in found.fix) == ({}, True)


def test_a_fallback_gives_way_to_a_known_error():
    text = "ModuleNotFoundError: No module named 'plugin_x'\nRuntimeError: CUDA out of memory.\n"
    assert [found.id for found in diagnose(text)] == ["gpu-memory"]


@pytest.mark.parametrize(
    ("error", "library", "works", "fails"),
    [
        ("module 'torch.cuda' has no attribute 'amp'", "torch", "1.6.0", "1.4.0"),
        ("module 'torch.backends' has no attribute 'mps'", "torch", "1.12.1", "1.11.0"),
        ("module 'torch.serialization' has no attribute 'add_safe_globals'", "torch", "2.4.0", "2.3.0"),
        ("module 'torch.serialization' has no attribute 'safe_globals'", "torch", "2.5.0", "2.4.0"),
        ("module 'torch.amp' has no attribute 'custom_fwd'", "torch", "2.4.0", "2.3.0"),
        ("No module named 'torch.ao'", "torch", "1.9.0", "1.8.0"),
        ("No module named 'torchvision.models.utils'", "torchvision", "0.10.0", "0.11.1"),
        ("module 'torch' has no attribute 'symeig'", "torch", "1.13.1", "2.0.1"),
        ("'Upsample' object has no attribute 'recompute_scale_factor'", "torch", "2.1.0", "2.0.1"),
        ("'FieldInfo' object has no attribute 'required'", "deepspeed", "0.11.2", "0.10.2"),
    ],
)
def test_a_limit_falls_where_the_releases_differ(error, library, works, fails):
    wanted = SpecifierSet(diagnose(f"AttributeError: {error}")[0].wants[library])
    assert (works in wanted, fails in wanted) == (True, False)
