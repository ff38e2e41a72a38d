"""An MLServer runtime for the SavedModels that `export` writes. See docs/serving.md.

It needs only tensorflow and mlserver, so a copy of this one file serves without the package.
"""

import asyncio
import base64
import json
import math
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# TensorFlow reads these once. Without the first, every large tensor is freshly mapped memory.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

try:
    from mlserver import MLModel, ModelSettings, types
    from mlserver.codecs.numpy import to_datatype, to_dtype
    from mlserver.errors import InferenceError, InvalidModelURI
    from mlserver.logging import logger
    from mlserver.utils import get_model_uri, to_absolute_path
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "Serving needs mlserver, which is not installed. On Python 3.11 or 3.12, "
        'run: pip install "keras-landmarks[serve]"'
    ) from error

import numpy as np
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.op_def_registry import get as op_definition

__all__ = ["MLServerRuntime"]

#: The width, in coarse voxels, of the widest scan that a `ScanLandmarker` searches.
MAX_SEARCH_SIDE = 192
#: At most this share of pixels, such as hot pixels or overshoot, may be a whole span out of range.
MOST_OUTSIDE = 0.01
#: The metadata keys that say which values a model with float input expects.
UNITS = {"input_range", "intensity_range", "stored_values"}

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


class MLServerRuntime(MLModel):
    """Serves one SavedModel, or the highest version in a folder of numbered ones, under its number.

    The names of a request's inputs choose the signature. A malformed request gets status 400 and
    its cause. The model is ready once its warm-up requests have run.

    Name it in a `model-settings.json` in the model's folder:

        {"implementation": "keras_landmarks.serving.MLServerRuntime"}
    """

    def __init__(self, settings: ModelSettings) -> None:
        # MLServer registers a model under its version before it loads it.
        parameters = settings.parameters
        if parameters and parameters.uri and not parameters.version:
            folder = Path(to_absolute_path(settings, parameters.uri.removeprefix("file://")))
            if (name := _served_folder(folder, None).name).isdecimal():
                settings = settings.model_copy(
                    update={"parameters": parameters.model_copy(update={"version": name})}
                )
        if settings.version and not settings.versions:
            settings = settings.model_copy(update={"versions": [settings.version]})
        super().__init__(settings)

    async def load(self) -> bool:
        path = _served_folder(Path(await get_model_uri(self.settings)), self.version)
        if not (path / "saved_model.pb").is_file():
            raise InvalidModelURI(self.name, f"{path} holds no saved_model.pb")
        # One call at a time bounds the memory, and TensorFlow spreads each over all cores. In a
        # thread of its own, it leaves the server free to answer health checks.
        self._worker = ThreadPoolExecutor(1)
        await asyncio.wrap_future(self._worker.submit(self._open, path))
        return True

    async def unload(self) -> bool:
        await asyncio.to_thread(self._worker.shutdown)
        del self._saved_model
        return True

    async def metadata(self) -> types.MetadataModelResponse:
        """Adds the export's point names and skeleton, as JSON text."""
        described = await super().metadata()
        described.parameters = types.Parameters(keras_landmarks=self._metadata)
        return described

    async def predict(self, payload: types.InferenceRequest) -> types.InferenceResponse:
        return await asyncio.wrap_future(self._worker.submit(self._answer, payload))

    def _open(self, path: Path) -> None:
        if found := _side_effects(path):
            raise InvalidModelURI(self.name, f"{path} does more than compute: {found}")
        with _plain_name(path) as folder:
            self._saved_model = tf.saved_model.load(str(folder))
            requests = _warm_up_requests(folder)
        signatures = self._saved_model.signatures
        self.inputs = _describe({k: x for f in signatures.values() for k, x in _specs(f).items()})
        self.outputs = _describe(signatures["serving_default"].structured_outputs)
        metadata = path / "assets.extra" / "keras_landmarks.json"
        self._metadata = metadata.read_text(encoding="utf-8") if metadata.exists() else "{}"
        takes_floats = _image(_specs(signatures["serving_default"])).dtype.is_floating
        has_units = UNITS & json.loads(self._metadata).keys()
        if "serving_bytes" in signatures and takes_floats and not has_units:
            logger.warning(
                f"{self.name} gets the values in image files, such as 0 to 255. "
                "If it expects others, export it again with --input-range."
            )
        for name, inputs in requests:
            signatures[name](**inputs)

    def _answer(self, request: types.InferenceRequest) -> types.InferenceResponse:
        signature = self._signature_for(sorted(given.name for given in request.inputs))
        specs, offered = _specs(signature), sorted(signature.structured_outputs)
        wanted = [output.name for output in request.outputs or []] or offered
        if not set(wanted) <= set(offered):
            raise InferenceError(f"The model gives {offered}. Received a request for: {wanted}")
        inputs = {given.name: _tensor(given, specs[given.name]) for given in request.inputs}
        metadata = json.loads(self._metadata)
        if (expected := metadata.get("input_range")) and (image := _image(inputs)).ndim > 3:
            _check_range(image.numpy(), *expected)
        if spacing := metadata.get("coarse_spacing_mm"):
            _check_scans(inputs["images"].shape, inputs["affine"].numpy(), spacing)
        try:
            outputs = signature(**inputs)
        except (tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError) as error:
            raise InferenceError(_cause(error)) from None
        return types.InferenceResponse(
            model_name=self.name,
            model_version=self.version,
            outputs=[_output(name, outputs[name].numpy()) for name in wanted],
        )

    def _signature_for(self, names: list[str]) -> Any:
        signatures = list(self._saved_model.signatures.values())
        accepted = [sorted(_specs(signature)) for signature in signatures]
        if names not in accepted:
            options = " or ".join(map(str, sorted(accepted)))
            raise InferenceError(f"The model takes the inputs {options}. Received: {names}")
        return signatures[accepted.index(names)]


def meta_graphs(path: Path) -> Any:
    return SavedModel.FromString((path / "saved_model.pb").read_bytes()).meta_graphs


def _side_effects(path: Path) -> str:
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


@contextmanager
def _plain_name(path: Path) -> Iterator[Path]:
    """Links to the folder if needed, because TensorFlow reads paths as UTF-8 glob patterns."""
    if re.fullmatch(r"[\w ./:~-]+", path.absolute().as_posix()):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder) / "saved_model").symlink_to(path.absolute(), True)
        yield link


def _served_folder(path: Path, version: str | None) -> Path:
    versions = [folder for folder in path.glob("*") if folder.name.isdecimal()]
    versions = [folder for folder in versions if folder.name == version] or versions
    return max(versions, key=lambda folder: int(folder.name), default=path)


def _specs(signature: Any) -> dict[str, tf.TensorSpec]:
    return signature.structured_input_signature[1]


def _image(tensors: dict[str, Any]) -> Any:
    return max(tensors.values(), key=lambda x: x.shape.rank or 0)


def _describe(specs: dict[str, tf.TensorSpec]) -> list[types.MetadataTensor]:
    return [
        types.MetadataTensor(
            name=name,
            datatype=to_datatype(np.dtype(spec.dtype.as_numpy_dtype)),
            shape=[size or -1 for size in spec.shape],
        )
        for name, spec in sorted(specs.items())
    ]


def _tensor(given: types.RequestInput, spec: tf.TensorSpec) -> tf.Tensor:
    name, shape = given.name, given.shape
    if (types.Datatype(given.datatype) == types.Datatype.BYTES) != (spec.dtype == tf.string):
        kind = "BYTES" if spec.dtype == tf.string else "a numeric datatype"
        raise InferenceError(f"{name} must have {kind}.")
    # MLServer's own client gives a list of files the shape (N, 1).
    shape = shape[:1] if spec.dtype == tf.string and shape[1:] == [1] else shape
    sizes = list(spec.shape)
    if len(shape) != len(sizes) or any(
        n < 1 or n != (m or n) for n, m in zip(shape, sizes, strict=True)
    ):
        raise InferenceError(f"The model takes {name} of shape {spec.shape}. Received: {shape}")
    try:
        values = _files(given) if spec.dtype == tf.string else _numbers(given)
    except (TypeError, ValueError, OverflowError) as error:
        raise InferenceError(f"The data of {name} cannot be read: {str(error)[:200]}") from None
    if values.shape not in ((math.prod(shape),), tuple(shape)):
        raise InferenceError(f"{name} has shape {shape}, but data of shape {list(values.shape)}.")
    if spec.dtype != tf.string:
        values = _cast(values, np.dtype(spec.dtype.as_numpy_dtype), name)
    return tf.constant(values.reshape(shape), spec.dtype)


def _files(given: types.RequestInput) -> np.ndarray:
    """JSON carries each file as base64 text. gRPC carries it as it is, unless it says otherwise."""
    if not isinstance(files := given.data.root, list):
        raise TypeError("it must be a list of files")
    says_base64 = given.parameters and given.parameters.content_type == "base64"
    if says_base64 or not all(isinstance(file, bytes) for file in files):
        files = [base64.b64decode(file) for file in files]
    return np.array(files, object)


def _numbers(given: types.RequestInput) -> np.ndarray:
    """Reads a list of numbers, or the array's little-endian bytes as one base64 string."""
    data = given.data.root
    if isinstance(data, str):
        return np.frombuffer(base64.b64decode(data), to_dtype(given).newbyteorder("<"))
    return np.array(data, np.float64)


def _cast(values: np.ndarray, dtype: np.dtype, name: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        cast = values.astype(dtype, copy=False)
    if dtype.kind == "f" and not np.isfinite(cast).all():
        raise InferenceError(f"{name} holds null, NaN or infinity.")
    if dtype.kind != "f" and not np.array_equal(cast, values):
        raise InferenceError(f"{name} holds values that do not fit the model's {dtype}.")
    return cast


def _check_range(images: np.ndarray, black: float, white: float) -> None:
    """A model that expects 0 to 1 would otherwise give confident, wrong answers for 0 to 255."""
    span = white - black
    for image in images:
        if np.mean((image < black - span) | (image > white + span)) > MOST_OUTSIDE:
            raise InferenceError(
                f"The model expects values from {black:g} to {white:g}. "
                f"Received: {image.min():g} to {image.max():g}"
            )


def _check_scans(shape: tf.TensorShape, affines: np.ndarray, coarse_spacing_mm: float) -> None:
    """A wrong affine would give points that look right, or keep the model busy for a minute."""
    if len(affines) != shape[0]:
        raise InferenceError(f"Each scan needs its own affine. Received: {len(affines)}")
    if not np.allclose(affines[:, 3], [0, 0, 0, 1], atol=1e-5):
        raise InferenceError("The last row of an affine must be 0, 0, 0, 1. Is it transposed?")
    if (np.linalg.matrix_rank(affines[:, :3, :3]) < 3).any():
        raise InferenceError("An affine gives its voxels no volume.")
    widest = (np.abs(affines[:, :3, :3]) @ (np.array(shape[1:4]) - 1)).max()
    if widest > (limit := MAX_SEARCH_SIDE * coarse_spacing_mm):
        raise InferenceError(
            f"A scan is {widest:.0f} mm across, and this model searches at most {limit:.0f} mm. "
            "Check that its affine is in millimetres, or crop it."
        )


def _cause(error: tf.errors.OpError) -> str:
    """Returns TensorFlow's message without the graph's node names and the export's traceback."""
    if refusal := re.search(r"assertion failed: \[(.*?)\]", error.message):
        return refusal[1]
    lines = [line for line in error.message.splitlines() if line.strip() and "[[" not in line]
    return f"The model cannot use this input: {lines[-1].strip()[:300]}"


def _output(name: str, array: np.ndarray) -> types.ResponseOutput:
    datatype, data = to_datatype(array.dtype), array.ravel().tolist()
    return types.ResponseOutput(name=name, shape=list(array.shape), datatype=datatype, data=data)


def _warm_up_requests(path: Path) -> list[tuple[str, dict[str, tf.Tensor]]]:
    """Reads the signature name and inputs of each `PredictionLog` stored for TensorFlow Serving."""

    def fields(message: bytes, number: int) -> list[bytes]:
        parsed = Empty.FromString(message)
        return [field.data for field in UnknownFieldSet(parsed) if field.field_number == number]

    def at(message: bytes, *numbers: int) -> bytes:
        return at(fields(message, numbers[0])[0], *numbers[1:]) if numbers else message

    file = path / "assets.extra" / "tf_serving_warmup_requests"
    records = tf.data.TFRecordDataset(str(file)).as_numpy_iterator() if file.exists() else []
    requests = []
    for record in records:
        request = at(record, 6, 1)  # predict_log.request
        inputs = {
            at(entry, 1).decode(): tf.constant(
                tf.make_ndarray(TensorProto.FromString(at(entry, 2)))
            )
            for entry in fields(request, 2)  # inputs, a map
        }
        requests.append((at(request, 1, 3).decode(), inputs))  # model_spec.signature_name
    return requests
