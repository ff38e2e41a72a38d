"""A TFLite file as objects that can be edited."""

import copy
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, TypeAlias

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

Op: TypeAlias = schema.OperatorT
TYPES = {
    np.dtype("float32"): schema.TensorType.FLOAT32,
    np.dtype("float16"): schema.TensorType.FLOAT16,
    np.dtype("int32"): schema.TensorType.INT32,
    np.dtype("int8"): schema.TensorType.INT8,
}
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
BUFFER_ALIGNMENT = 16
# The initial size of a free spatial axis. Android allocates tensors as it opens a file, and an
# unpadded convolution fails on the usual size of 1.
STARTING_SIDE = 64


class Graph:
    """One subgraph: the model itself, or a loop's condition or body. Tensors are given by index."""

    def __init__(self, file: schema.ModelT, subgraph: schema.SubGraphT) -> None:
        self.file = file
        self.subgraph = subgraph
        self.tensors = subgraph.tensors
        #: In the order in which they run. `Flatbuffer.pack` stores them in the subgraph.
        self.ops: list[Op] = subgraph.operators or []
        for node in (subgraph, *self.ops):
            node.inputs, node.outputs = (
                [] if indices is None else list(map(int, indices))
                for indices in (node.inputs, node.outputs)
            )

    def kind(self, op: Op) -> str:
        return OP_NAMES[self.file.operatorCodes[op.opcodeIndex].builtinCode]

    def is_float(self, tensor: int) -> bool:
        return tensor >= 0 and self.tensors[tensor].type == schema.TensorType.FLOAT32

    def shape(self, tensor: int) -> list[int]:
        """A free size is given as -1."""
        found = self.tensors[tensor]
        sizes = found.shape if found.shapeSignature is None else found.shapeSignature
        return [] if sizes is None else list(map(int, sizes))

    def constant(self, tensor: int) -> np.ndarray | None:
        """Returns the values of a float constant, or None for any other tensor."""
        data = self.file.buffers[self.tensors[tensor].buffer].data
        if data is None or not self.is_float(tensor):
            return None
        return data.view(np.float32).reshape(self.shape(tensor))

    def readers(self) -> dict[int, list[Op]]:
        """Maps each tensor to the ops that read its values, and not just its shape."""
        found = defaultdict(list)
        for op in self.ops:
            for tensor in [] if self.kind(op) == "SHAPE" else op.inputs:
                found[tensor].append(op)
        return found

    def add_tensor(self, shape: Sequence[int], type: int = schema.TensorType.FLOAT32) -> int:
        self.tensors.append(schema.TensorT(shape=list(shape), type=type, hasRank=True))
        return len(self.tensors) - 1

    def add_twin(self, tensor: int) -> int:
        self.tensors.append(copy.copy(self.tensors[tensor]))
        return len(self.tensors) - 1

    def add_constant(self, values: np.ndarray) -> int:
        tensor = self.add_tensor(values.shape, TYPES[values.dtype])
        self.tensors[tensor].buffer = len(self.file.buffers)
        self.file.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return tensor

    def make_op(
        self,
        kind: str,
        inputs: list[int],
        outputs: list[int],
        options: Any = None,
        version: int = 1,
    ) -> Op:
        op = Op(opcodeIndex=self._opcode(kind, version), inputs=inputs, outputs=outputs)
        if options is not None:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__[:-1])
        return op

    def require_version(self, op: Op, version: int) -> None:
        """Raises the op's version, so that a runtime too old for its types refuses the file."""
        present = self.file.operatorCodes[op.opcodeIndex].version
        op.opcodeIndex = self._opcode(self.kind(op), max(version, present))

    def _opcode(self, kind: str, version: int) -> int:
        code, codes = getattr(schema.BuiltinOperator, kind), self.file.operatorCodes
        for index, known in enumerate(codes):
            if (known.builtinCode, known.version) == (code, version):
                return index
        # Old runtimes read a code of one byte, where 127 means "see the other field".
        codes.append(
            schema.OperatorCodeT(
                deprecatedBuiltinCode=min(code, 127), builtinCode=code, version=version
            )
        )
        return len(codes) - 1

    def drop_unused_tensors(self) -> None:
        nodes = [self.subgraph, *self.ops]
        used = sorted({tensor for node in nodes for tensor in node.inputs + node.outputs} - {-1})
        index = {-1: -1} | {old: new for new, old in enumerate(used)}
        self.tensors[:] = [self.tensors[old] for old in used]
        for node in nodes:
            node.inputs = [index[tensor] for tensor in node.inputs]
            node.outputs = [index[tensor] for tensor in node.outputs]


class Flatbuffer:
    def __init__(self, content: bytes) -> None:
        self.file = schema.ModelT.InitFromPackedBuf(content, 0)
        self.graphs = [Graph(self.file, subgraph) for subgraph in self.file.subgraphs]
        self.main = self.graphs[0]

    def name_tensors(self, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        """Names and orders the inputs and outputs. Other names, a tenth of a file, are dropped."""
        for graph in self.graphs:
            for tensor in graph.tensors:
                tensor.name = None
                if getattr(tensor.quantization, "scale", None) is None:
                    tensor.quantization = None
        main = self.main
        main.subgraph.inputs, main.subgraph.outputs = list(inputs.values()), []
        for name, tensor in inputs.items():
            main.tensors[tensor].name = name
            if len(shape := main.shape(tensor)) > 3:
                sides = [STARTING_SIDE if size < 0 else size for size in shape[1:]]
                main.tensors[tensor].shape = [abs(shape[0]), *sides]
        for name, tensor in outputs.items():
            if main.tensors[tensor].name is not None:  # It is also an input or another output.
                source, tensor = tensor, main.add_twin(tensor)
                sizes = main.add_tensor([len(main.shape(source))], schema.TensorType.INT32)
                options = schema.ShapeOptionsT(outType=schema.TensorType.INT32)
                main.ops.append(main.make_op("SHAPE", [source], [sizes], options))
                main.ops.append(main.make_op("RESHAPE", [source, sizes], [tensor]))
            main.tensors[tensor].name = name
            main.subgraph.outputs.append(tensor)

    def pack(self) -> bytes:
        """Serialises the file with a signature, and stores equal constants only once."""
        for graph in self.graphs:
            graph.drop_unused_tensors()
            graph.subgraph.operators = graph.ops
        self._share_buffers()
        inputs, outputs = (
            [schema.TensorMapT(name=self.main.tensors[x].name, tensorIndex=x) for x in tensors]
            for tensors in (self.main.subgraph.inputs, self.main.subgraph.outputs)
        )
        self.file.signatureDefs = [
            schema.SignatureDefT(inputs=inputs, outputs=outputs, signatureKey="serving_default")
        ]
        builder = flatbuffers.Builder()
        builder.Finish(self.file.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _share_buffers(self) -> None:
        # The converter's notes on versions and options no longer hold after an edit.
        self.file.metadata = None
        index = {b"": 0}
        for graph in self.graphs:
            for tensor in graph.tensors:
                data = self.file.buffers[tensor.buffer].data
                tensor.buffer = index.setdefault(b"" if data is None else bytes(data), len(index))
        self.file.buffers = [
            _AlignedBuffer(data=np.frombuffer(data, np.uint8) if data else None) for data in index
        ]


class _AlignedBuffer(schema.BufferT):
    """The schema asks for this alignment, and Python's builder does not apply it."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(BUFFER_ALIGNMENT, len(self.data))
        return super().Pack(builder)
