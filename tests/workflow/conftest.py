import os
import shutil

import pytest
from filelock import FileLock
from study_factory import make_study, snakemake


def pytest_collection_modifyitems(items):
    for item in items:
        if "finished" in item.fixturenames:  # It takes a whole run.
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A tiny study after one unbroken run, made once for all test processes. Do not change it."""
    base = tmp_path_factory.getbasetemp()
    study = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "finished"
    with FileLock(study.with_suffix(".lock")):
        if not (study / "results/report.html").exists():
            shutil.rmtree(study, ignore_errors=True)
            snakemake(make_study(study))
    return study


@pytest.fixture
def study(finished, tmp_path):
    """A copy of the finished study, in another place and with new file times."""
    return shutil.copytree(finished, tmp_path / "moved study", copy_function=shutil.copy)
