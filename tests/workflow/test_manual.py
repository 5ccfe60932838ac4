"""The manual's examples and links."""

import re
import runpy
import tomllib
from contextlib import chdir
from importlib import metadata

import numpy as np
import pytest
import yaml
from manual import blocks
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from study_factory import CHECKOUT

from hemil.config import parse_config
from hemil.demo import draw_slide, write_slide

PAGES = [
    *sorted(CHECKOUT.glob("*.md")),
    *sorted(CHECKOUT.glob("docs/*.md")),
    CHECKOUT / "config/README.md",
]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readmes_hemil_commands_are_the_first_studys():
    def commands(page):
        return {line for b in blocks(page, "sh") for line in b.splitlines() if line[:6] == "hemil "}

    shown = commands(CHECKOUT / "README.md")
    assert shown
    assert shown <= commands(CHECKOUT / "docs/first-study.md")


def test_the_python_examples(study, capsys):
    write_slide(study / "slide.tiff", draw_slide(np.random.default_rng(0), True)[0], mpp=0.5)
    with chdir(study):
        exec("".join(blocks(CHECKOUT / "docs/python.md", "python")), {})
    assert "The hottest tile is at" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_configs_parse_and_its_links_lead_somewhere(page):
    for block in blocks(page, "yaml"):
        parse_config(yaml.safe_load(block))
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / name if name else page
        assert linked.exists(), name
        assert not anchor or anchor in anchors(linked), f"{name}#{anchor}"


def test_the_config_reference_is_current():
    render = runpy.run_path(CHECKOUT / "docs/config_reference.py")["render"]
    assert (CHECKOUT / "docs/config.md").read_text() == render(), "run docs/config_reference.py"


def test_the_conda_environment_pins_what_the_package_needs():
    needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    names = {re.split("[><=;]", need)[0] for need in needed} - {"snakemake-executor-plugin-slurm"}
    pins = (CHECKOUT / "envs/constraints.txt").read_text().splitlines()
    listed = yaml.safe_load((CHECKOUT / "envs/hemil.yaml").read_text())["dependencies"][-1]["pip"]
    assert set(listed) == {pin for pin in pins if pin.split("==")[0] in names}


def test_the_pins_install_on_the_oldest_python_that_the_readme_names():
    pins = map(
        Requirement, re.findall(r"^\w\S+", (CHECKOUT / "envs/constraints.txt").read_text(), re.M)
    )
    pythons = {
        pin.name: SpecifierSet(found.metadata.get("Requires-Python", ""))
        for pin in pins
        for found in metadata.distributions(name=pin.name)
        if found.version in pin.specifier
    }
    assert "numpy" in pythons
    assert [name for name, allowed in pythons.items() if "3.11.0" not in allowed] == []
