"""Imports run one way, and the wheel leaves no package out."""

import ast
import configparser
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "nnfactor"
FLOORS = [
    {"_extras", "plugin"},
    {"kernels"},
    {"data"},
    {"solve"},
    {"_arguments"},
    {"result", "io"},
    {"fit"},
    {"selection", "estimators", "testing", "datasets", "evaluate"},
    {"plot"},
    {"cli"},
    {"__init__", "__main__"},
]
FLOOR_OF = {name: height for height, names in enumerate(FLOORS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module == "nnfactor":
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module.startswith("nnfactor."):
            yield node.module.split(".")[1]


@pytest.mark.parametrize("part", sorted(FLOOR_OF))
def test_a_part_imports_only_from_lower_floors(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]
    used = {name for path in files for name in imported_parts(path)} - {part}
    assert files
    assert {name for name in used if FLOOR_OF[name] >= FLOOR_OF[part]} == set()


def test_every_package_is_listed_for_the_wheel():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert set(settings["options"]["packages"].split()) == found | {"nnfactor_plugins"}
