import ast
import collections
import graphlib
import subprocess
import sys
from inspect import ismodule
from pathlib import Path

import kernax as kx

ROOT = Path(kx.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}
# A package may import only from itself and from those before it. docs/code.md draws them.
LAYERS = """
    _runtime _data _linalg _kernels _losses _operators features strings graphs images networks
    _loop _problem _solvers _implicit _fitting
    _geometry _gaussian qp tuning multiclass neighbors embed cluster semisupervised stats
    conformal gp metric
    _saving plot sklearn
""".split()  # noqa: SIM905


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("kernax"):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


IMPORTS = {name: set(imported(path)) for name, path in MODULES.items() if name != "kernax"}


def test_imports_go_downward():
    def layer(module):
        return LAYERS.index(module.split(".")[1])

    for module, others in IMPORTS.items():
        assert [other for other in others if layer(other) > layer(module)] == [], module


def test_imports_make_no_circle():
    """But for `Kernel`, whose operators import its subclasses when they are called."""
    graph = IMPORTS | {"kernax._kernels.base": set()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(IMPORTS)


def test_no_package_is_crowded():
    folders = collections.Counter(p.parent for p in MODULES.values() if p.stem != "__init__")
    assert {folder: count for folder, count in folders.items() if count > 16} == {}


def test_nothing_is_public_by_accident():
    for module in [kx, *(m for name, m in vars(kx).items() if name[0] != "_" and ismodule(m))]:
        public = {name for name in dir(module) if not name.startswith("_")}
        assert public - {"sklearn"} == set(module.__all__)


def test_importing_changes_no_setting_and_touches_no_device():
    program = """
import sys, jax
before = dict(jax.config.values)
import kernax
assert all(jax.config.values[name] == value for name, value in before.items())
assert "sklearn" not in sys.modules and "matplotlib" not in sys.modules
import pytest
sys.modules.update(sklearn=None, matplotlib=None)  # as if they were not installed
with pytest.raises(ImportError, match="pip install scikit-learn"):
    import kernax.sklearn
with pytest.raises(ImportError, match="pip install matplotlib"):
    kernax.plot.embedding([[0, 0]])
jax.config.update("jax_num_cpu_devices", 3)  # raises once a backend has started
assert len(jax.devices("cpu")) == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
