"""The manual's commands and examples, run as they are written."""

import os
import re
import runpy
import shutil
import sys
import tomllib
from contextlib import chdir
from importlib import metadata

import numpy as np
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from study_factory import BIN, CHECKOUT, TINY, run, write_config

from hemil.config import parse_config
from hemil.demo import draw_slide, write_slide
from hemil.store import read_table, write_table

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md")), CHECKOUT / "config/README.md"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def walk_through(folder, bin_folder):
    """Follow the first study's page on drawn slides, with settings that make it short."""
    rows = [
        {"slide": f"demo-{n:02d}", "patient": f"P{n}", "label": ("normal", "tumor")[n % 2]}
        for n in range(16)
    ]
    for n, row in enumerate(rows):
        pixels, _ = draw_slide(np.random.default_rng(n), row["label"] == "tumor")
        write_slide(folder / f"slides/{row['slide']}.tiff", pixels, mpp=0.5)
    write_table(folder / "labels.csv", list(rows[0]), rows)
    (folder / "new-slides").mkdir()
    shutil.copy(folder / "slides/demo-01.tiff", folder / "new-slides")
    path = {"PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}"}
    first, *rest = blocks(CHECKOUT / "docs/first-study.md", "sh")
    run(["bash", "-ec", first], cwd=folder, env=os.environ | path)
    own = {"samples": ["config/samples.tsv"], "tiles": {"size_px": 32, "mpp": 2.0}}
    write_config(folder / "study", TINY | own)
    script = "".join(rest).replace("--cores 16", "--cores 2")
    run(["bash", "-ec", script], cwd=folder / "study", env=os.environ | path)

    assert (folder / "study/results/report.html").exists()
    assert len(read_table(folder / "new-results/predictions.tsv")) == 1
    assert (folder / "classifier.zip").exists()
    assert len(list(folder.glob("clam-features/pt_files/*.pt"))) == 16


def test_the_first_study_from_the_wheel_in_a_new_environment(tmp_path):
    if not os.environ.get("HEMIL_TEST_INSTALL"):
        pytest.skip("set HEMIL_TEST_INSTALL=1 to install hemil anew, which takes minutes")
    run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT])
    run([sys.executable, "-m", "venv", tmp_path / "venv"])
    (wheel,) = tmp_path.glob("*.whl")
    pins = ["--constraint", CHECKOUT / "envs/constraints.txt"]
    run([tmp_path / "venv/bin/pip", "install", "--no-compile", *pins, wheel])
    walk_through(tmp_path, tmp_path / "venv/bin")


def test_the_first_study_from_the_checkout(tmp_path):
    if os.environ.get("HEMIL_TEST_INSTALL"):
        pytest.skip("the same steps are run from the wheel")
    walk_through(tmp_path, BIN)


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
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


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
