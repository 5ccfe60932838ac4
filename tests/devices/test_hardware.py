"""Finding GPUs, refusing those that torch cannot use, and installing a torch that can."""

import os
import runpy
import sys

import pytest
import torch
from fake_machine import A100, H100, V100, fit_amd_cards, fit_cards, fit_program
from study_factory import CHECKOUT

from hemil import hardware
from hemil.device import UnusableGpu, halving, pick_device
from hemil.engine.gpus import check_gpus

P100 = V100 | {"name": "Tesla P100", "compute_cap": "6.0"}
B200 = H100 | {"name": "NVIDIA B200", "compute_cap": "10.0"}
NEW_DRIVER = {"driver_version": "580.65.06"}


@pytest.fixture
def pypi_torch(monkeypatch):
    """The build that PyPI serves, whichever is installed."""
    architectures = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]
    monkeypatch.setattr(torch, "__version__", "2.14.1+cu130")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_an_old_driver_is_named_with_the_command_that_mends_it(pypi_torch, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path, A100)
    with pytest.raises(UnusableGpu, match=r"(?s)A100: the driver, 535, is too.*\+cu126 .*gpu=0"):
        pick_device()


def test_no_gpus_asked_for_means_the_cpu_whatever_the_cards(pypi_torch, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path, A100)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    check_gpus(hardware.visible_gpus(limit=0))
    assert pick_device().type == "cpu"


@pytest.mark.parametrize(
    ("capability", "is_usable"), [((6, 0), False), ((7, 0), False), ((7, 5), True), ((8, 9), True)]
)
def test_a_card_needs_kernels(pypi_torch, monkeypatch, tmp_path, capability, is_usable):
    fit_cards(monkeypatch, tmp_path, H100 | {"compute_cap": "{}.{}".format(*capability)})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    if is_usable:
        assert pick_device().type == "cuda"
    else:
        with pytest.raises(UnusableGpu, match=r"(?s)no kernels.*\+cu126"):
            pick_device()


def test_a_container_without_the_driver_is_refused(pypi_torch, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path)
    assert pick_device().type == "cpu"
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev/nvidia0").touch()
    with pytest.raises(UnusableGpu, match="--nv"):
        pick_device()


def test_amd_cards_are_shared_out_or_get_their_build(pypi_torch, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path)
    fit_amd_cards(tmp_path, 90010, 90010)
    with pytest.raises(UnusableGpu, match=r"(?s)AMD gfx90a.*\+rocm"):
        pick_device()

    monkeypatch.setattr(hardware, "installed_version", lambda _: "2.14.1+rocm7.2")
    monkeypatch.setattr(torch.version, "hip", "7.2")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    assert hardware.visible_gpus() == ["0", "1"]
    os.environ["ROCR_VISIBLE_DEVICES"] = "4,6"  # As SLURM does.
    os.environ.update(hardware.showing_only(hardware.visible_gpus()[1:]))
    assert torch.cuda._parse_visible_devices() == [1]


def test_the_builds_cover_the_cards_that_torch_says():
    if not (listed := getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", None)):
        pytest.skip("this torch does not list its builds")
    for build, (oldest, newest) in hardware.CUDA_BUILDS.items():
        codes = listed[f"{build[2:4]}.{build[4:]}"]["x86_64"]
        assert oldest * 10 == min(codes)
        assert newest * 10 >= max(codes)


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Run `make install`'s first step with a stand-in for pip; return its error and pip's call."""

    def run(pip_status=0, installed="", gres="(null)"):
        log = tmp_path / "pip.txt"
        log.touch()
        fit_program(monkeypatch, tmp_path, "fake-python", f'echo "$@" >"{log}"; exit {pip_status}')
        fit_program(monkeypatch, tmp_path, "sinfo", f"echo '{gres}'")
        monkeypatch.setattr(sys, "executable", "fake-python")
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(hardware, "installed_version", lambda _: installed)
        return runpy.run_path(CHECKOUT / "envs/install_torch.py")["main"](), log.read_text()

    monkeypatch.delenv("TORCH", raising=False)
    return run


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        ([], "cpu"),
        ([A100], "cu126"),
        ([V100 | NEW_DRIVER], "cu126"),
        ([H100, P100 | NEW_DRIVER], "cu126"),
        ([H100], None),
        ([B200], None),
    ],
)
def test_the_install_picks_the_build_for_the_cards(install, monkeypatch, tmp_path, cards, build):
    fit_cards(monkeypatch, tmp_path, *cards)
    error, call = install()
    assert error is None
    assert call.count(f"+{build} ") == 2 if build else call == ""


def test_a_login_node_gets_a_build_for_its_clusters_gpus(install, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path)
    assert "+cu126" in install(gres="gpu:v100:4")[1]


def test_pypis_build_stands_in_only_where_no_card_needs_another(install, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path)
    assert install(pip_status=1)[0] is None
    fit_cards(monkeypatch, tmp_path, V100)
    assert "cu126 build could not be installed" in install(pip_status=1)[0]


def test_an_installed_torch_is_replaced_only_when_asked(install, monkeypatch, tmp_path):
    fit_cards(monkeypatch, tmp_path)
    pins = (CHECKOUT / "envs/constraints.txt").read_text().split()
    version = next(pin for pin in pins if pin.startswith("torch==")).removeprefix("torch==")
    assert install(installed=f"{version}+cu126") == (None, "")
    monkeypatch.setenv("TORCH", "cpu")
    assert f"torch=={version}+cpu" in install(installed=f"{version}+cu126")[1]
    # Each build pins its own CUDA libraries.
    assert not [pin for pin in pins if pin.startswith(("cuda-", "nvidia-", "triton"))]


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    ],
)
@pytest.mark.slow
def test_a_batch_is_halved_until_it_fits(error):
    def work(size):
        if size > 20:
            raise error
        return f"{size} done"

    assert halving(work, 128) == ("16 done", 16)
    with pytest.raises(type(error)):
        halving(work, 128, least=24)
