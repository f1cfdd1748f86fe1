"""The pass that applies the rewrites."""

import onnx_ir as ir

from edgepack.config.targets import Target, abilities_of
from edgepack.packager.graphs.edits import NodeInserter, dtype_name, nodes_of, replace
from edgepack.packager.graphs.form_conditions import CONDITIONS
from edgepack.packager.graphs.forms import is_listed
from edgepack.packager.graphs.shapes import infer_all
from edgepack.packager.rewrite.base import GraphPass
from edgepack.packager.rewrite.plain_forms import (
    booleans,
    floats,
    indexing,
    integers,
    resizing,
    weighted,
)
from edgepack.packager.rewrite.plain_forms.base import Rewrite

_REWRITES = [
    entry
    for module in (booleans, integers, floats, indexing, resizing, weighted)
    for entry in module.REWRITES.items()
]
# The rewrites of other ops keep the op, and so do not help a target that lacks it.
_WRITTEN_OUT = ("Celu", "Trilu")
# A rewrite's nodes may need one in turn, as when a Gather of booleans has negative indices.
_MOST_ROUNDS = 4


class PlainForms(GraphPass):
    """Tries the rewrites for its op on each node that fits no form in targets/forms.toml.

    It must not touch a node that fits one, or that has a type that no engine can hold.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        self._rewrites = _REWRITES + [
            (op, _workaround(condition))
            for op, condition in abilities_of(target).only.items()
            if condition in weighted.WORKAROUNDS
        ]

    def rewrite_graph(self, graph: ir.Graph) -> bool:
        ops = {op for op, _ in self._rewrites if op in self._target.ops or op in _WRITTEN_OUT}
        modified = False
        for _ in range(_MOST_ROUNDS):
            rewritten = [node for node in nodes_of(graph, *ops) if self._rewrite(node)]
            if not rewritten:
                break
            infer_all(graph)
            modified = True
        return modified

    def _rewrite(self, node: ir.Node) -> bool:
        dtypes = {dtype_name(value) for value in (*node.inputs, *node.outputs) if value}
        if is_listed(node, self._target) or not dtypes <= {*self._target.dtypes, "int64"}:
            return False
        # The new nodes inherit this, so that --deny-op finds them by the old op.
        node.doc_string = node.doc_string or node.op_type
        for op, rewrite in self._rewrites:
            results = rewrite(NodeInserter(node), node) if op == node.op_type else None
            if results is not None:
                replace(node, *results)
                return True
        return False


def _workaround(condition: str) -> Rewrite:
    """It would only slow down a node that is unlisted for another reason."""
    holds, rewrite = CONDITIONS[condition].holds, weighted.WORKAROUNDS[condition]
    return lambda add, node: None if holds(node) else rewrite(add, node)
