"""What the linters cannot see. `make lint` holds the layers, and the use of private attributes."""

import ast
import re
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


def test_no_module_imports_anothers_private_name():
    folders = ("runtime", "calibrate", "export", "benchmarks")
    imported = [
        f"{getattr(node, 'module', '')}.{alias.name}"
        for folder in folders
        for path in (CHECKOUT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    private = [name for name in imported if re.search(r"(^|\.)_[^_]", name)]
    assert private == ["torch.jit._serialization.load"]  # it has no public name since torch 2.16


def test_export_loads_neither_torch_nor_scikit_learn(calibration, tmp_path):
    code = "import demur.cli, sys; demur.cli.main(standalone_mode=False); print(*sys.modules)"
    words = ["export", calibration.path, "-o", tmp_path / "g.onnx", "--false-reject", "0.1"]
    modules = subprocess.check_output([sys.executable, "-c", code, *words], text=True).split()
    assert (tmp_path / "g.onnx").exists() and "onnx" in modules
    assert not {"torch", "sklearn", "scipy"} & set(modules)
