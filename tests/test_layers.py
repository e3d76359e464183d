"""Imports run one way, plugins use the plugin interface alone, and the wheel leaves no package out."""

import ast
import configparser
import re
from pathlib import Path

import pytest

import nnfactor.plugin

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


def imports(path):
    """The full name of everything that a file imports from nnfactor."""
    names = []
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names += [prefix + alias.name for alias in node.names]
    return {name for name in names if name.partition(".")[0] == "nnfactor"}


@pytest.mark.parametrize("part", sorted(FLOOR_OF))
def test_a_part_imports_only_from_lower_floors(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/*.py")]
    used = {name.split(".")[1] for path in files for name in imports(path)} - {part}
    assert files
    assert {name for name in used if FLOOR_OF[name] >= FLOOR_OF[part]} == set()


@pytest.mark.parametrize("package", ["nnfactor_plugins", "example/nnfactor_example"])
def test_plugins_import_only_the_plugin_interface(package):
    used = {name for path in (ROOT / "plugins" / package).rglob("*.py") for name in imports(path)}
    assert used
    assert used - {f"nnfactor.plugin.{name}" for name in nnfactor.plugin.__all__} == set()


def test_the_plugin_interface_is_documented():
    page = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
    assert [name for name in nnfactor.plugin.__all__ if not re.search(rf"\b{name}\b", page)] == []


def test_every_package_is_listed_for_the_wheel():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in PACKAGE.rglob("__init__.py")}
    assert set(settings["options"]["packages"].split()) == found | {"nnfactor_plugins"}
