"""8 clients send 500 mixed requests, some malformed, to the three zoo models in one MLServer.

    python benchmarks/serving.py ../shared/data

Every answer is compared with Keras's. The tests run a small version of this.
"""

import argparse
import base64
import http.client
import io
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._runtimes.predictor import Arrays, Predictor

HOST = "127.0.0.1"
RUNTIME = "keras_landmarks.serving.MLServerRuntime"
DATATYPES = {"uint8": "UINT8", "uint16": "UINT16", "int16": "INT16", "float32": "FP32"}
TOLERANCES = {"probabilities": 1e-4}
COORDINATE_TOLERANCE = 0.01


@dataclass
class Case:
    kind: str
    model: str
    body: bytes
    #: The outputs, or for a malformed request a part of the message.
    expected: Arrays | str


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    grpc_port: int

    def send(self, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=600)
        try:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", f"/v2/{path}", body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def fault(self, case: Case) -> str | None:
        """What is wrong with the answer to one request, if anything."""
        status, text = self.send(f"models/{case.model}/infer", case.body)
        if isinstance(case.expected, str):
            refused = 400 <= status < 500 and case.expected in text.decode()
            return None if refused else f"{case.expected}: {status} {text[:300]!r}"
        if status != 200:
            return f"{case.kind}: {status} {text[:300]!r}"
        found = {x["name"]: np.reshape(x["data"], x["shape"]) for x in json.loads(text)["outputs"]}
        for name, wanted in case.expected.items():
            limit = TOLERANCES.get(name, COORDINATE_TOLERANCE)
            if found[name].shape != wanted.shape or not np.allclose(found[name], wanted, 0, limit):
                return f"{case.kind}: {name} differs"
        return None

    def megabytes(self) -> float:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) / 1e3


@contextmanager
def running_server(root: Path, implementations: Mapping[str, str]) -> Iterator[Server]:
    """Serves the folder `root / NAME` with each NAME's runtime, on free ports of the loopback."""
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(3)]
        ports = [listener.getsockname()[1] for listener in free]
    settings = dict(zip(["http_port", "grpc_port", "metrics_port"], ports, strict=True))
    settings |= {"host": HOST, "parallel_workers": 0, "debug": False}
    settings["grpc_max_message_length"] = 64 * 2**20
    (root / "settings.json").write_text(json.dumps(settings))
    for name, runtime in implementations.items():
        (root / name / "model-settings.json").write_text(json.dumps({"implementation": runtime}))
    command = [sys.executable, "-c", "from mlserver.cli import main; main()", "start", "."]
    with (root / "log.txt").open("wb") as log:
        server = Server(subprocess.Popen(command, cwd=root, stdout=log, stderr=log), *ports[:2])
    try:
        deadline = time.monotonic() + 600
        while server.process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                if all(server.send(f"models/{name}/ready")[0] == 200 for name in implementations):
                    break
            time.sleep(0.5)
        else:
            raise RuntimeError(f"MLServer did not start:\n{(root / 'log.txt').read_text()}")
        yield server
    finally:
        server.process.kill()
        server.process.wait()


def request(*inputs: dict[str, Any], **more: Any) -> bytes:
    return json.dumps({"inputs": inputs, **more}).encode()


def as_list(name: str, array: np.ndarray) -> dict[str, Any]:
    datatype = DATATYPES.get(array.dtype.name, "FP64")
    return {
        "name": name,
        "shape": array.shape,
        "datatype": datatype,
        "data": array.ravel().tolist(),
    }


def as_base64(name: str, array: np.ndarray) -> dict[str, Any]:
    described = as_list(name, array[:0]) | {"shape": array.shape}
    return described | {"data": base64.b64encode(array.tobytes()).decode()}


def as_files(*files: bytes) -> dict[str, Any]:
    data = [base64.b64encode(file).decode() for file in files]
    return {"name": "images_bytes", "shape": [len(files)], "datatype": "BYTES", "data": data}


def encoded(pixels: np.ndarray, kind: str) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


def image_cases(model: str, reference: Predictor, rgb: np.ndarray) -> list[Case]:
    png, jpeg = encoded(rgb, "PNG"), encoded(rgb[8:, 4:], "JPEG")
    from_jpeg = reference({"images": np.asarray(Image.open(io.BytesIO(jpeg)))[None]})
    expected, small = reference({"images": rgb[None]}), as_list("images", rgb[None, :4, :4])
    huge = png[:16] + (50_000).to_bytes(4) * 2 + png[24:]
    good = {
        "numbers": (request(as_list("images", rgb[None])), expected),
        "PNG": (request(as_files(png)), expected),
        "JPEG": (request(as_files(jpeg)), from_jpeg),
    }
    bad = {
        "JSON decode error": request(small)[:-9],
        "Received: ['image']": request(small | {"name": "image"}),
        "Received: [1, 12, 4]": request(small | {"shape": [1, 12, 4]}),
        "Received: [0, 4, 4, 3]": request(small | {"shape": [0, 4, 4, 3], "data": []}),
        "but data of shape": request(small | {"shape": [1, 10**9, 10**9, 3]}),
        "cannot be read": request(small | {"data": ["grey"] * 48}),
        "images holds": request(small | {"data": [None] * 48}),
        "a request for": request(small, outputs=[{"name": "masks"}]),
        "must have BYTES": request(small | {"name": "images_bytes"}),
        "Image 1 is neither": request(as_files(png, b"some text")),
        "Invalid JPEG": request(as_files(jpeg[:-20])),
        "more than the limit": request(as_files(huge)),
    }
    return [Case(f"{model}, {kind}", model, *pair) for kind, pair in good.items()] + [
        Case("malformed", model, body, message) for message, body in bad.items()
    ]


def scan_cases(model: str, reference: Predictor, scan: Arrays) -> list[Case]:
    images, affine = as_base64("images", scan["images"]), scan["affine"]
    small = as_list("images", scan["images"][:, :2, :2, :2])
    bad = {
        "Received: ['images']": request(small),
        "transposed": request(small, as_list("affine", (affine + np.eye(4, k=3)).mT)),
        "no volume": request(small, as_list("affine", affine * [0, 1, 1, 1])),
        "mm across": request(small, as_list("affine", np.diag([1e4, 1e4, 1e4, 1])[None])),
        "its own affine": request(small, as_list("affine", affine.repeat(2, 0))),
    }
    good = Case(
        f"{model}, scan", model, request(images, as_list("affine", affine)), reference(scan)
    )
    return [good, *(Case("malformed", model, body, message) for message, body in bad.items())]


def send_all(server: Server, cases: list[Case], clients: int) -> list[tuple[str | None, float]]:
    """Each request's fault, and its seconds."""

    def timed(case: Case) -> tuple[str | None, float]:
        began = time.perf_counter()
        return server.fault(case), time.perf_counter() - began

    with ThreadPoolExecutor(clients) as pool:
        return list(pool.map(timed, cases))


def zoo_cases(root: Path, data: Path) -> list[Case]:
    import keras_landmarks
    from keras_landmarks._workflows.predictors import open_predictor
    from keras_landmarks.io import read_scan
    from keras_landmarks.io.images.read import read_rgb

    for name in ("mouse_skull", "bee_pose", "nuclei"):
        if not (root / name).exists():
            keras_landmarks.export(name, root / name / "1")
    scan = read_scan(min((data / "mouse_skull" / "val").glob("*.nii.gz")))
    inputs = {"images": scan.array[None, ..., None], "affine": scan.affine[None]}
    bees = read_rgb(min((data / "bee_pose" / "images" / "val").iterdir()))
    nuclei = read_rgb(min((data / "nuclei" / "val" / "images").iterdir()))
    return [
        *scan_cases("mouse_skull", open_predictor("mouse_skull")[1], inputs),
        *image_cases("bee_pose", open_predictor("bee_pose")[1], bees[:360, :640]),
        *image_cases("nuclei", open_predictor("nuclei")[1], nuclei[:128, :160]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--exports", type=Path, help="a folder that keeps them between runs")
    options = parser.parse_args()
    prepare_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        root = options.exports or Path(folder)
        cases, draws = zoo_cases(root, options.data), random.Random(0)
        # Each fifth of the run holds every case, the scan once.
        cheap = [case for case in cases if not case.kind.endswith("scan")]
        weights = [1 if case.kind == "malformed" else 20 for case in cheap]
        sent, results = [], []
        with running_server(root, {case.model: RUNTIME for case in cases}) as server:
            memory = {0: server.megabytes()}
            for _ in range(5):
                part = cases + draws.choices(cheap, weights, k=options.requests // 5 - len(cases))
                draws.shuffle(part)
                sent += part
                results += send_all(server, part, options.clients)
                memory[len(sent)] = server.megabytes()
    print("| request | sent | answered rightly | median (ms) |\n|---|---|---|---|")
    for kind in sorted({case.kind for case in cases}):
        faults, seconds = zip(
            *(r for c, r in zip(sent, results, strict=True) if c.kind == kind), strict=True
        )
        median = statistics.median(seconds) * 1000
        print(f"| {kind} | {len(faults)} | {faults.count(None)} | {median:.0f} |")
    print(f"\n| after requests | {' | '.join(map(str, memory))} |\n{'|---' * (len(memory) + 1)}|")
    print(f"| resident memory (MB) | {' | '.join(f'{x:.0f}' for x in memory.values())} |")
    if wrong := {fault for fault, _ in results if fault}:
        raise SystemExit("\n".join(wrong))


if __name__ == "__main__":
    main()
