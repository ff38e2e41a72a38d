"""Each zoo model in every export format: size, speed, memory, agreement with Keras, and accuracy.

    python benchmarks/exports.py ../shared/data WORK [--models mouse_skull] [--forms tflite int8]

int8 is calibrated on `train`. The rest is measured on `val`, in a process without this package, on
two inputs of different sizes. "conv_3d" is a scan model's TFLite file with CONV_3D ops in place of
their 2D form. Files in WORK are used again; delete them after a change.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import keras_landmarks
from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks.io import read_scan
from keras_landmarks.io.images.read import find_images, read_rgb
from keras_landmarks.io.poses.coco import read_coco

#: Model -> its val data, and the measure of accuracy.
MODELS = {
    "mouse_skull": ("val", "mean_error_mm"),
    "bee_pose": ("", "ap"),
    "nuclei": ("val", "dice"),
    "nuclei_instances": ("val", "object_score"),
}
FORMS = ("saved_model", "tflite", "onnx", "float16", "int8", "conv_3d")
COMPARED = ("points", "keypoints", "boxes", "scores", "probabilities", "labels")
ALONE = """
import json, sys, time, numpy as np
path, threads, repeats, *cases = sys.argv[1:]
clock = time.process_time if threads == "1" else time.perf_counter
if path.endswith(".tflite"):
    from ai_edge_litert.interpreter import Interpreter
    run = Interpreter(path, num_threads=int(threads)).get_signature_runner()
elif path.endswith(".onnx"):
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    run = lambda **inputs: dict(zip(names, session.run(None, inputs)))
else:
    import tensorflow as tf
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    tf.config.threading.set_inter_op_parallelism_threads(int(threads))
    run = tf.saved_model.load(path).signatures["serving_default"]
for case in reversed(cases):
    inputs = dict(np.load(case))
    np.savez(case + ".out", **run(**inputs))
seconds = []
for _ in range(int(repeats)):
    began = clock()
    run(**inputs)
    seconds.append(clock() - began)
assert "keras_landmarks" not in sys.modules
peak = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
print(json.dumps([min(seconds) * 1000, peak / 1e9]))
"""


def val_inputs(name: str, data: Path) -> list[dict[str, np.ndarray]]:
    """A whole example, and another cut to a second size."""
    if name == "mouse_skull":
        scans = [model_inputs(read_scan(x)) for x in sorted((data / "val").glob("*.nii.gz"))[:2]]
        cases = [{key: x.astype(np.float32) for key, x in scan.items()} for scan in scans]
    elif name == "bee_pose":
        cases = [
            {"images": read_rgb(x.path)[None]} for x in read_coco(data / "val.json").images[:2]
        ]
    else:
        cases = [{"images": read_rgb(x)[None]} for x in find_images(data / "val" / "images")[:2]]
    cases[1]["images"] = cases[1]["images"][:, :-7, :-10]
    return cases


def write_with_conv_3d(name: str, path: Path) -> None:
    import tensorflow as tf

    from keras_landmarks._export.rewrites import rewritten
    from keras_landmarks._export.tflite.write import write_tflite
    from keras_landmarks.layers import PlanarConv

    def convolve(layer: PlanarConv, _: object, volumes: tf.Tensor, **__: object) -> tf.Tensor:
        padding, reach = "SAME", layer.kernel_size - 1
        if layer.strides > 1 + reach % 2:
            margins = [[reach // 2, reach - reach // 2]] * 3
            padding, volumes = "VALID", tf.pad(volumes, [[0, 0], *margins, [0, 0]])
        outputs = tf.nn.conv3d(volumes, layer.kernel, [1, *[layer.strides] * 3, 1], padding)
        return outputs + layer.bias if layer.use_bias else outputs

    model = keras_landmarks.load(name)
    write_tflite(rewritten(model, [(PlanarConv, "call", convolve)]), path)


def write(name: str, form: str, data: Path, work: Path) -> Path:
    path = work / {"saved_model": name, "onnx": f"{name}.onnx"}.get(form, f"{name}_{form}.tflite")
    if path.exists():
        return path
    if form == "conv_3d":
        write_with_conv_3d(name, path)
    elif form in ("float16", "int8"):
        keras_landmarks.export(name, path, quantize=form, data=data)
    else:
        keras_landmarks.export(name, path)
    return path


def measure(name: str, forms: list[str], data: Path, work: Path, threads: int) -> None:
    from keras_landmarks._export.verify.compare import differences
    from keras_landmarks._runtimes.keras_model import KerasRuntime

    cases, reference = val_inputs(name, data), KerasRuntime(keras_landmarks.load(name))
    files = [work / f"{name}_{index}.npz" for index in range(len(cases))]
    for file, inputs in zip(files, cases, strict=True):
        np.savez(file, **inputs)
    expected = [reference(inputs) for inputs in cases]
    is_3d, (val, key) = "affine" in reference.inputs, MODELS[name]
    for form in (form for form in forms if is_3d or form != "conv_3d"):
        path = write(name, form, data, work)
        command = [sys.executable, "-c", ALONE, path, str(threads), "3" if is_3d else "10", *files]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        milliseconds, gigabytes = json.loads(output)
        found = [
            differences(np.load(f"{file}.out.npz"), wanted)
            for file, wanted in zip(files, expected, strict=True)
        ]
        apart = [f"{x} {max(each[x] for each in found):.0e}" for x in COMPARED if x in found[0]]
        size = sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
        cells = [name, form, f"{size / 1e6:.3f}", f"{milliseconds:.0f}", f"{gigabytes:.2f}"]
        cells.append("" if form in ("float16", "int8") else ", ".join(apart))
        is_scored = form in ("tflite", "float16", "int8")
        cells.append(
            f"{key} {keras_landmarks.evaluate(path, data / val)[key]:.4f}" if is_scored else ""
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="holds a data set for each model")
    parser.add_argument("work", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--threads", type=int, default=1, help="one is timed in CPU time")
    options = parser.parse_args()
    prepare_tensorflow()
    options.work.mkdir(parents=True, exist_ok=True)
    print("| model | form | MB | ms | peak GB | largest difference | on `val` |")
    print("|---" * 7 + "|")
    for name in options.models:
        data = options.data / name.removesuffix("_instances")
        measure(name, options.forms, data, options.work, options.threads)


if __name__ == "__main__":
    main()
