"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import limen

LAYERS = """
    _version errors _numerics parameters data io families liability terms formula posterior model
    integration estimation results inference fitting effects diagnostics plot reporting cli
    __main__ __init__
""".split()  # noqa: SIM905
SOURCE = Path(limen.__file__).parent
MODULES = {".".join(p.relative_to(SOURCE).with_suffix("").parts): p for p in SOURCE.rglob("*.py")}


def layer(name):
    """The position of the innermost layer that holds a module, or a name in one."""
    return max(k for k, own in enumerate(LAYERS) if f"{name}.".startswith(f"{own}."))


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


@pytest.mark.parametrize("position", sorted(set(map(layer, MODULES))), ids=LAYERS.__getitem__)
def test_a_layer_imports_only_earlier_ones(position):
    for module in (module for module in MODULES if layer(module) == position):
        for name in imported(MODULES[module]):
            package, _, rest = name.partition(".")
            assert package not in ("numba", "llvmlite") or LAYERS[position] == "_numerics", module
            if package == "limen":
                assert rest, module
                assert layer(rest) <= position, f"{module} imports {name}"
