"""A SavedModel is a program, and its ops can read and write files. Ours only compute.

`serving.py` has to stand alone, so it repeats this check. A test holds the two together.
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
#: These reach outside, marked or not.
REACHES_OUTSIDE = re.compile(
    r"File|PyFunc|Print|Summary|Dataset|Reader|^Debug(?!Gradient)|Rpc|ImmutableConst|RemoteCall"
    r"|^Abort|^TRT|^_"
)
#: Every SavedModel has two functions for its weights, which need these.
OWN_WEIGHTS = {
    "__inference__traced_save_": {"SaveV2", "ShardedFilename", "MergeV2Checkpoints"},
    "__inference__traced_restore_": {"RestoreV2"},
}


def side_effects(path: Path) -> str:
    """The ops that could reach beyond the model's tensors, as a list for a message."""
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
                # Loading runs neither, unless something names it or it stands in for another.
                is_idle = name.startswith(start) and runnable.count(name.encode()) == 1
                ops -= allowed if is_idle and "api_implements" not in function.attr else set()
            found |= ops
    return ", ".join(sorted(filter(_reaches_outside, found)))


def _reaches_outside(name: str) -> bool:
    op = op_definition(name)  # or None for a function of the graph's own
    is_unknown_state = op and op.is_stateful and not HARMLESS_STATE.search(name)
    return bool(op and (is_unknown_state or REACHES_OUTSIDE.search(name)))
