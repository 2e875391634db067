"""Which GPUs can be used. With no GPU here, the driver is a stand-in below the real torch."""

import os
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import torch

from cdlgan.errors import DeviceError
from cdlgan.runtime.device import best_device, find_devices, has_kernels, pick_device
from cdlgan_worker.hardware import Hardware
from tests.service.harness import Service

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
OLD_DRIVER = """
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 11040; return 0; }
int nvmlInit(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 1; return 0; }
"""


@pytest.fixture(autouse=True)
def found_afresh():
    find_devices.cache_clear()
    yield
    find_devices.cache_clear()


@pytest.fixture
def with_nvidia_smi(tmp_path):
    (tmp_path / "nvidia-smi").touch(0o755)
    return f"{tmp_path}{os.pathsep}{os.environ['PATH']}"


@pytest.mark.skipif(not (torch.version.cuda and shutil.which("cc")), reason="No CUDA build or cc.")
def test_with_an_old_driver_a_job_runs_on_the_cpu_and_is_told_the_mend(tmp_path, with_nvidia_smi):
    for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / library]
        subprocess.run(command, input=OLD_DRIVER, text=True, check=True)
    with Service(tmp_path) as service:
        service.start(workers=0)
        service.start_worker(
            PATH=with_nvidia_smi, LD_LIBRARY_PATH=str(tmp_path), CUDA_VISIBLE_DEVICES="0"
        )
        assert service.items("/v1/workers")[0]["gpus"] == []
        (warning,) = service.wait(service.submit(steps=1))["warnings"]
        assert "CUDA up to 11.4" in warning and "or later, or a build of torch" in warning
        assert warning in service.logs()


def test_a_probe_that_crashes_leaves_the_cpu(tmp_path, with_nvidia_smi, monkeypatch):
    (tmp_path / "torch.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PATH", with_nvidia_smi)
    hardware = Hardware.detect()
    assert not hardware.gpus and "status -9" in hardware.problems[0]


@pytest.mark.parametrize(
    ("capability", "built_for", "runs"),
    [
        *((card, CUDA_13, False) for card in [(6, 0), (7, 0), (11, 0)]),
        *((card, CUDA_13, True) for card in [(7, 5), (8, 9), (10, 3), (13, 0)]),
        ((9, 0), ["sm_90a"], True),
        ((10, 3), ["sm_100a", "compute_100a"], False),
        ((10, 3), ["sm_100f"], True),
    ],
)
def test_which_cards_a_build_serves(capability, built_for, runs):
    assert has_kernels(capability, built_for) == runs


def test_a_card_with_no_kernels_is_passed_over_with_the_reason(monkeypatch):
    cards = [
        SimpleNamespace(name="V100", major=7, minor=0, uuid="old"),
        SimpleNamespace(name="A100", major=8, minor=0, uuid="new"),
    ]
    chosen = [0]
    for name, function in {
        "init": lambda: None,
        "device_count": cards.__len__,
        "get_device_properties": cards.__getitem__,
        "get_arch_list": lambda: CUDA_13,
        "set_device": chosen.append,
        "current_device": lambda: chosen[-1],
    }.items():
        monkeypatch.setattr(torch.cuda, name, function)
    assert find_devices().gpus == {1: "new"}
    assert pick_device("auto") == torch.device("cuda", 1)

    cards.pop()
    find_devices.cache_clear()
    assert best_device() != "cuda"
    with pytest.raises(DeviceError, match=r"V100.*sm_70.*Install another build"):
        pick_device("cuda")


def test_several_ranks_do_not_get_mps(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert best_device() == "mps"
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert best_device() == "cpu"
