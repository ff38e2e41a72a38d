"""A SavedModel is a program, and its ops can read and write files. Ours only compute."""

import re
from pathlib import Path

from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_landmarks._errors import InputError

REACHES_OUTSIDE = re.compile(
    r"File|PyFunc|Print|^Save|Checkpoints|Summary|Dataset|Reader|^Debug(?!Gradient)|Rpc"
    r"|ImmutableConst|RecordInput|Remapping|RemapMatrix|RemoteCall"
)


def refuse_side_effects(path: Path) -> None:
    for graph in SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs:
        functions = graph.graph_def.library.function
        # Every SavedModel holds a function that saves its weights. Nothing that we run may name it.
        callers = [graph.object_graph_def.SerializeToString()]
        callers += [
            x.SerializeToString() for x in functions if not _saves_weights(x.signature.name)
        ]
        nodes = list(graph.graph_def.node)
        for function in functions:
            name = function.signature.name
            if not _saves_weights(name) or any(name.encode() in caller for caller in callers):
                nodes += function.node_def
        if found := sorted({node.op for node in nodes if REACHES_OUTSIDE.search(node.op)}):
            raise InputError(
                f"{path} was not loaded: its graph does more than compute ({', '.join(found)})."
            )
        if not graph.HasField("object_graph_def"):
            raise InputError(f"{path} is a TensorFlow 1 SavedModel, which runs ops as it loads.")


def _saves_weights(function: str) -> bool:
    return function.startswith("__inference__traced_save_")
