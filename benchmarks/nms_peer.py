"""The peers' side of nms.py. It answers one line of JSON for each that it reads."""

import functools
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

os.environ |= {"YOLO_OFFLINE": "true", "KERAS_BACKEND": "jax"}
# Our side shares the GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ANSWERS, sys.stdout = sys.stdout, sys.stderr
MIN_SCORE, MAX_OVERLAP, MAX_DETECTIONS = 0.25, 0.45, 300
NEEDS = {
    "Ultralytics": ["ultralytics"],
    "batched_nms": ["torchvision"],
    "KerasHub": ["keras_hub", "jax"],
}

#: Milliseconds, and for each image rows of score, class, and if known the box and the keypoints.
Timed = tuple[list[float], list[np.ndarray]]


def methods(folder: str) -> list[str]:
    return [name for name, modules in NEEDS.items() if all(map(find_spec, modules))]


def suppress(folder: str, method: str, calls: int, threads: int) -> list[float]:
    """Times NMS on raw.npy, and saves its detections."""
    raw = np.load(f"{folder}/raw.npy")
    if method == "KerasHub":
        times, rows = with_keras_hub(raw, calls)
    else:
        times, rows = with_torch(raw, calls, threads, method)
    np.savez(f"{folder}/rows.npz", *rows)
    return times


def with_torch(raw: np.ndarray, calls: int, threads: int, method: str) -> Timed:
    import torch
    import torchvision  # Ultralytics uses its faster kernel only once this is imported.

    def by_torchvision(tensor: Any) -> Any:
        """One call for the batch, with the image as the category. Keypoints are read last."""
        images, anchors = torch.where(tensor[:, 4] > MIN_SCORE)
        rows = tensor[images, :5, anchors]
        boxes = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
        kept = torchvision.ops.batched_nms(boxes, rows[:, 4], images, MAX_OVERLAP)
        kept = kept[images[kept].argsort(stable=True)]
        scores, keypoints = rows[kept, 4:], tensor[images[kept], 5:, anchors[kept]]
        found = torch.cat([boxes[kept], scores, torch.zeros_like(scores), keypoints], 1)
        counts = images[kept].bincount(minlength=len(tensor)).tolist()
        return [image[:MAX_DETECTIONS] for image in found.split(counts)]

    call = by_torchvision
    if method == "Ultralytics":
        from ultralytics.utils.nms import non_max_suppression

        options = {"conf_thres": MIN_SCORE, "iou_thres": MAX_OVERLAP, "nc": 1, "max_time_img": 60}
        call = functools.partial(non_max_suppression, **options)
    torch.set_num_threads(threads)
    on_gpu = torch.cuda.is_available()
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    original = torch.from_numpy(raw).to("cuda" if on_gpu else "cpu")
    tensor, times = original.clone(), []
    for _ in range(calls):
        tensor[:, :4] = original[:, :4]  # Some versions convert the boxes in place.
        wait()
        start = time.perf_counter()
        found = call(tensor)
        wait()
        times.append(1000 * (time.perf_counter() - start))
    order = [4, 5, 0, 1, 2, 3, *range(6, raw.shape[1] + 1)]
    return times, [rows[:, order].cpu().numpy() for rows in found]


def with_keras_hub(raw: np.ndarray, calls: int) -> Timed:
    """It returns neither keypoints nor indices, so it has less to do than the others."""
    import jax

    tensor, times = jax.block_until_ready(jax.numpy.asarray(raw)), []
    call = compiled_keras_hub()
    for _ in range(calls):
        start = time.perf_counter()
        found = jax.block_until_ready(call(tensor))
        times.append(1000 * (time.perf_counter() - start))
    rows = np.dstack([found["confidence"], found["labels"]])
    return times, [x[:count] for x, count in zip(rows, found["num_detections"], strict=True)]


@functools.cache
def compiled_keras_hub() -> Callable:
    import jax
    import keras_hub

    layer = keras_hub.layers.NonMaxSuppression(
        "center_xywh", False, MAX_OVERLAP, MIN_SCORE, MAX_DETECTIONS
    )
    return jax.jit(lambda raw: layer(raw[:, :4].swapaxes(1, 2), raw[:, 4:5].swapaxes(1, 2)))


def predict(folder: str, network: str) -> dict:
    """Runs the predictor on image.npy. Saves the network, and what went in and out of it."""
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    yolo, seen = YOLO(network), {}
    os.chdir(folder)  # An untrained network is exported into the working folder.
    image = np.ascontiguousarray(np.load(f"{folder}/image.npy")[..., ::-1])
    if network.endswith(".yaml"):
        # Untrained, the signal dies out within a few layers unless the statistics are settled.
        for module in yolo.model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        with torch.no_grad():
            yolo.model.train()(
                torch.from_numpy(image[:640, :640] / 255).permute(2, 0, 1)[None].float()
            )
        yolo.model.eval()

    options = {"imgsz": 640, "rect": False, "iou": 0.45, "verbose": False}
    yolo.predict(image, **options)
    yolo.predictor.model.register_forward_hook(
        lambda _, inputs, outputs: seen.update(canvas=inputs[0].clone(), raw=outputs[0].clone())
    )
    yolo.predict(image, **options)
    classes = len(yolo.names)
    threshold = min(0.25, float(seen["raw"][0, 4 : 4 + classes].amax(0).quantile(0.9)))
    (result,) = yolo.predict(image, conf=threshold, **options)
    arrays = {**seen, "boxes": result.boxes.data, "keypoints": result.keypoints.data}
    np.savez(f"{folder}/network.npz", **{name: x.cpu().numpy() for name, x in arrays.items()})
    shutil.move(yolo.export(format="onnx", imgsz=640, simplify=False), f"{folder}/whole.onnx")
    return {"score_threshold": threshold, "num_classes": classes}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        job = {"methods": methods, "suppress": suppress, "predict": predict}[request.pop("job")]
        print(json.dumps(job(**request)), file=ANSWERS, flush=True)
