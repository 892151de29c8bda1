"""Imports stand at the top of a file, but where start-up time demands otherwise. A class's name has one meaning."""

import ast
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in ("policy", "worker", "supervisor") for path in sorted((ROOT / package).rglob("*.py"))]
MOST_LATE_IMPORTS = 27


def is_import(node):
    """`import_module` counts wherever it is named, since it may be handed to a thread rather than called."""
    name = getattr(node, "id", None) or getattr(node, "attr", None)
    return isinstance(node, ast.Import | ast.ImportFrom) or name in ("import_module", "__import__")


def late_imports(source):
    """The line of each import inside a function."""
    kinds = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, kinds)]
    return sorted({node.lineno for function in functions for node in ast.walk(function) if is_import(node)})


def test_each_form_of_late_import_is_counted():
    source = """import a
async def f():
    import b
    def g():
        from c import d
    run(import_module, "e")
    importlib.import_module("f")
"""
    assert late_imports(source) == [3, 5, 6, 7]


def test_few_imports_stand_inside_functions():
    found = [f"{path.relative_to(ROOT)}:{line}" for path in SOURCES for line in late_imports(path.read_text())]
    assert len(found) <= MOST_LATE_IMPORTS, "\n".join(found)


def test_no_two_public_classes_share_a_name():
    tops = [node for path in SOURCES for node in ast.parse(path.read_text()).body]
    names = Counter(node.name for node in tops if isinstance(node, ast.ClassDef) and not node.name.startswith("_"))
    assert [name for name, count in names.items() if count > 1] == []
