"""The shape of the package: no import cycles, and no tool that reaches into an estimator."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

import mtml_convex

PACKAGE = Path(mtml_convex.__file__).parent


def test_no_module_imports_in_a_cycle():
    # grimp also sees the imports inside functions and under TYPE_CHECKING.
    graph = grimp.build_graph("mtml_convex", cache_dir=None)
    assert {"mtml_convex.formulations.problem", "mtml_convex.solvers.core.result"} <= graph.modules
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert not first_cycle(imports)


def first_cycle(imports):
    """Modules of which each is imported by the next, or none."""
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1]
    return []


@pytest.mark.parametrize("tool", ["_cli", "_compare", "_report", "model_selection", "plots", "scores"])
def test_a_tool_uses_no_private_member_of_an_estimator(tool):
    def nodes(folder):
        return [node for path in (PACKAGE / folder).glob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]

    def is_own(node):
        return isinstance(node.value, ast.Name) and node.value.id == "self"

    members = {name for name in dir(mtml_convex.MTLMNN) if name.startswith("_") and not name.endswith("_")}
    used = {node.attr for node in nodes(tool) if isinstance(node, ast.Attribute) and not is_own(node)}
    assert used
    assert not used & members
