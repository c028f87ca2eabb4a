import ast
import sys
from pathlib import Path

import engine.pipeline

ALLOWED_PACKAGES = {"numpy", "PIL", "onnxruntime", "pillow_heif", *sys.stdlib_module_names}


def test_absolute_imports_are_only_requirements_of_export():
    for file in Path(engine.pipeline.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                assert {alias.name.split(".")[0] for alias in node.names} <= ALLOWED_PACKAGES, file
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert node.module.split(".")[0] in ALLOWED_PACKAGES, file
