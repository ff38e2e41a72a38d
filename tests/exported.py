"""Looking into exports, and running them without the package."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from keras_landmarks._export.tflite.flatbuffer import Flatbuffer

WITHOUT_OUR_PACKAGE = """
import sys, numpy as np
path, *cases = sys.argv[1:]
if path.endswith(".tflite"):
    from ai_edge_litert.interpreter import Interpreter
    run = Interpreter(path).get_signature_runner()
elif path.endswith(".onnx"):
    from onnxruntime import InferenceSession
    session = InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    run = lambda **inputs: dict(zip(names, session.run(None, inputs)))
else:
    import tensorflow as tf
    run = tf.saved_model.load(path).signatures["serving_default"]
for case in cases:
    np.savez(case, **run(**dict(np.load(case))))
assert "keras_landmarks" not in sys.modules
"""


def run_alone(path, cases, folder):
    files = [folder / f"case_{index}.npz" for index in range(len(cases))]
    for file, inputs in zip(files, cases, strict=True):
        np.savez(
            file, **{k: x if x.dtype == np.uint8 else x.astype("f") for k, x in inputs.items()}
        )
    subprocess.run([sys.executable, "-c", WITHOUT_OUR_PACKAGE, path, *files], check=True)
    return [dict(np.load(file)) for file in files]


def op_kinds(path):
    return [
        graph.kind(op) for graph in Flatbuffer(Path(path).read_bytes()).graphs for op in graph.ops
    ]


def convolutions_in_int8(path):
    """For each subgraph, whether each of its convolutions reads and writes int8."""
    return [
        [
            not graph.is_float(op.inputs[0]) and not graph.is_float(op.outputs[0])
            for op in graph.ops
            if graph.kind(op) == "CONV_2D"
        ]
        for graph in Flatbuffer(Path(path).read_bytes()).graphs
    ]


WITHOUT_TENSORFLOW = """
import sys
from keras_landmarks._cli import cli
for model, data, source, folder in zip(*[iter(sys.argv[1:])] * 4):
    cli(["predict", model, source, "--output", folder], standalone_mode=False)
    cli(["evaluate", model, data, "--include-trained"], standalone_mode=False)
assert not {"tensorflow", "keras"} & set(sys.modules)
"""


def assert_runs_without_tensorflow(*jobs):
    """Each job is an export, its data set, one input, and a new folder."""
    arguments = [str(part) for job in jobs for part in job]
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
