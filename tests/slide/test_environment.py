"""The conda environment for HistomicsTK repeats pins from elsewhere, and must agree with them."""

import re
from pathlib import Path

ENVS = Path(__file__).resolve().parents[2] / "envs"


def pins(name):
    return set(re.findall(r"\S+==\S+", (ENVS / name).read_text()))


def test_conda_and_pip_install_the_same_versions():
    assert pins("histomicstk.post-deploy.sh") == pins("histomicstk.txt")
    assert pins("histomicstk.yaml") <= pins("hemil.yaml")


def test_both_environments_link_hemil_in_the_same_way():
    link = (ENVS / "hemil.post-deploy.sh").read_text().split("pipefail")[1]
    assert (ENVS / "histomicstk.post-deploy.sh").read_text().endswith(link)
