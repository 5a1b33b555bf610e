import grimp
import numpy as np
from scipy.sparse.csgraph import connected_components


def test_no_import_cycle_crosses_a_folder():
    graph = grimp.build_graph("oarlock", exclude_type_checking_imports=True, cache_dir=None)
    modules = sorted(graph.modules)
    imports = [graph.find_modules_directly_imported_by(module) for module in modules]
    _, cycles = connected_components(
        np.array([[m in found for m in modules] for found in imports]), connection="strong"
    )
    folders = {}
    for module, cycle in zip(modules, cycles):
        folders.setdefault(cycle, set()).add(module if graph.find_children(module) else module.rpartition(".")[0])
    assert [found for found in folders.values() if len(found) > 1] == []
