import os
from pathlib import Path

import pytest
from hypothesis import settings

# The workers share their cores, where threads that spin while they wait are many times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
settings.register_profile("quick", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if marker := item.get_closest_marker("gpu"):
        import torch

        if torch.cuda.device_count() < (count := marker.kwargs.get("count", 1)):
            pytest.skip(f"needs {count} real GPU{'s' * (count > 1)}")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside test data beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the outside test data in ../shared")
    return folder
