"""Checks that a SavedModel only computes. It is a program, whose ops could read or write files.

`serving.py` has to stand alone, so it repeats this check. A test checks that the two agree.
"""

import re
from pathlib import Path

from keras_landmarks._internals import meta_graphs, op_definition

#: An op that TensorFlow marks as stateful is refused, unless its state is one of these.
HARMLESS_STATE = re.compile(
    r"Variable|^Var(Handle|IsInit)|^Resource(Gather|Scatter|StridedSlice)|^DisableCopyOnRead$"
    r"|^(If|Case|While|StatefulPartitionedCall|Assert|Empty|DeepCopy|GuaranteeConst|DeviceIndex)$"
    r"|Random|TruncatedNormal|^Rng|^Multinomial$|^CheckNumerics|^TensorArray|^Stack|^CudnnRNN"
    r"|HashTable|^LookupTable|^InitializeTableV2$|^DestroyResourceOp$"
)
#: These ops reach outside the graph, whether or not they are marked as stateful.
REACHES_OUTSIDE = re.compile(
    r"File|PyFunc|Print|Summary|Dataset|Reader|^Debug(?!Gradient)|Rpc|ImmutableConst|RemoteCall"
    r"|^Abort|^TRT|^_"
)
#: Every SavedModel has two functions that save and restore its weights, and they need these ops.
OWN_WEIGHTS = {
    "__inference__traced_save_": {"SaveV2", "ShardedFilename", "MergeV2Checkpoints"},
    "__inference__traced_restore_": {"RestoreV2"},
}


def side_effects(path: Path) -> str:
    """Lists the ops that could reach beyond the model's tensors, as text for a message."""
    found = set()
    for graph in meta_graphs(path):
        if not graph.HasField("object_graph_def"):
            return "it is of TensorFlow 1, which runs ops as it loads"
        library = graph.graph_def.library
        runnable = graph.object_graph_def.SerializeToString() + library.SerializeToString()
        found |= {node.op for node in graph.graph_def.node}
        for function in library.function:
            name, ops = function.signature.name, {node.op for node in function.node_def}
            for start, allowed in OWN_WEIGHTS.items():
                # Loading runs neither, unless it is referred to or implements another function.
                is_idle = name.startswith(start) and runnable.count(name.encode()) == 1
                ops -= allowed if is_idle and "api_implements" not in function.attr else set()
            found |= ops
    return ", ".join(sorted(filter(_reaches_outside, found)))


def _reaches_outside(name: str) -> bool:
    op = op_definition(name)  # This is None for one of the graph's own functions.
    is_unknown_state = op and op.is_stateful and not HARMLESS_STATE.search(name)
    return bool(op and (is_unknown_state or REACHES_OUTSIDE.search(name)))
