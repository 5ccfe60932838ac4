"""The direction of imports, and which of them are heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hemil

PACKAGE = Path(hemil.__file__).parent
LAYERS = [
    {"errors", "lazy", "text", "spelling", "wording", "warning", "progress", "hardware"},
    {"config", "store", "device"},
    {"outcomes"},
    {"cohort"},
    {"slide"},
    {"encode"},
    {"mil"},
    {"evaluate"},
    {"screen"},
    {"report"},
    {"engine"},
    {"stages", "demo"},
    {"api", "inference", "doctor"},
    {"commands", "cli", "__init__"},
]
LAYER = {name: number for number, names in enumerate(LAYERS) for name in names}
UPWARD = {
    # The config finds a Task's settings through the registry.
    ("config", "outcomes"),
    # `Bag.to_pyg`, for users, loads the tile graph when it is called.
    ("store/bags.py", "mil"),
}


def imports(node):
    """Yield the modules that a file imports when it runs, inside functions too."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from imports(child)


def edges():
    for file in sorted(PACKAGE.rglob("*.py")):
        name = file.relative_to(PACKAGE)
        for module in imports(ast.parse(file.read_text())):
            top, _, inner = module.partition(".")
            if top in ("hemil", "snakemake") and inner:
                yield name, name.parts[0].removesuffix(".py"), inner.partition(".")[0], top


def test_a_package_imports_only_those_before_it():
    wrong = {
        f"{file} imports {imported or top}"
        for file, package, imported, top in edges()
        if top != "hemil"
        or (
            LAYER[imported] > LAYER[package]
            and not {(package, imported), (str(file), imported)} & UPWARD
        )
    }
    assert wrong == set()


@pytest.mark.slow
def test_the_engine_knows_no_pathology():
    known = {imported for _, package, imported, _ in edges() if package == "engine"}
    assert known <= {*LAYERS[0], "store", "device", "engine"}


def test_planning_and_light_jobs_load_no_heavy_library():
    code = "import sys, hemil.stages.job, hemil.stages.planner; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "pandas", "matplotlib", "sklearn", "cv2"} & set(loaded)
