import ast
from pathlib import Path

import jaxfit

PACKAGE = Path(jaxfit.__file__).parent

# A folder or module may import only from the lines above it.
ORDER = """
    _version _engine
    densities
    core
    auto mistakes
    assembly
    posterior
    checks bridges
    kernels
    modes
    chains
    warmup results
    diagnostics
    sampling
    models
    catalogue
    references analysis
    bench
    plots
    studies
    cli
    __init__ __main__
"""
RANK = {name: rank for rank, line in enumerate(ORDER.splitlines()) for name in line.split()}


def imported(node):
    """The folders and top-level modules of jaxfit that some code imports when it runs."""
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
        case ast.ImportFrom(module=module, names=names):
            paths = [f"{module}.{alias.name}" for alias in names]
        case ast.Import(names=names):
            paths = [alias.name for alias in names]
        case _:
            paths = []
    yield from (path.split(".")[1] for path in paths if path.startswith("jaxfit."))
    for child in ast.iter_child_nodes(node):
        yield from imported(child)


def test_imports_run_one_way():
    edges = {
        (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), other)
        for path in PACKAGE.rglob("*.py")
        for other in imported(ast.parse(path.read_text("utf-8")))
    }
    assert ("sampling", "kernels") in edges
    assert [(a, b) for a, b in edges if a != b and RANK[b] >= RANK[a]] == []


def test_the_manual_lists_every_public_name():
    page = (PACKAGE.parent / "docs/api.md").read_text("utf-8")
    modules = jaxfit, jaxfit.kernels, jaxfit.warmup, jaxfit.bench
    names = {name for module in modules for name in module.__all__} - {"__version__"}
    assert [name for name in names if name not in page] == []
