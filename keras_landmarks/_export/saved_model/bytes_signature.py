"""An image model's second signature, which takes a batch of JPEG or PNG files."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.types.experimental import ConcreteFunction

from keras_landmarks._export.saved_model.encoded_images import decode_for, upright_size
from keras_landmarks._export.saved_model.image_headers import Header, read_header, refusing
from keras_landmarks._input_range import states_units
from keras_landmarks.io.limits import MAX_IMAGE_PIXELS, MAX_IMAGE_SIDE

BYTES_SIGNATURE = "serving_bytes"
BYTES_SUFFIX = "_bytes"
#: The limit for a model that does not resize its input, where a few kB of PNG can cost gigabytes.
MAX_FULL_SIZE_PIXELS = 25_000_000
#: A dense model needs about a kilobyte for each pixel that it is given at once.
STRIP_PIXELS = 500_000


def bytes_signature(
    signature: ConcreteFunction, metadata: Mapping[str, Any], *, letterboxes: bool = False
) -> ConcreteFunction | None:
    """Returns None unless the model takes one grey or RGB image whose value range is known."""
    specs, outputs = signature.structured_input_signature[1], signature.structured_outputs
    images = [name for name, spec in specs.items() if spec.shape.rank == 4]
    if len(images) != 1 or not all(x.shape.rank for x in [*specs.values(), *outputs.values()]):
        return None
    (name,) = images
    spec = specs[name]
    letterboxes &= spec.dtype == tf.uint8
    if spec.shape[-1] not in (1, 3) or (spec.dtype.is_floating and not states_units(metadata)):
        return None
    copies = spec.shape[0] or 1
    is_dense = metadata.get("padding") == "same" and spec.shape[1] is None and len(outputs) == 1

    @tf.function(autograph=False)
    def serve_bytes(**inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        files = tf.reshape(inputs.pop(name + BYTES_SUFFIX), [-1])
        count = tf.size(files)
        count = refusing(count, unless=count > 0, message=["The request holds no image."])
        for key, values in inputs.items():
            given = tf.shape(values)[0]
            message = [f"{key} needs one value, or one for each image. Received: ", given]
            count = refusing(count, unless=(given == 1) | (given == count), message=message)
        headers = _checked_headers(files, count, spec, letterboxes)

        def answer(index: tf.Tensor) -> dict[str, tf.Tensor]:
            header = Header(*tf.unstack(headers[index], len(Header._fields)))
            pixels = decode_for(spec, metadata, files[index], header)
            row = {key: x[index % tf.shape(x)[0]] for key, x in inputs.items()}

            def run(image: tf.Tensor) -> dict[str, tf.Tensor]:
                given = row | {name: image}
                found = signature(**{key: tf.stack([x] * copies) for key, x in given.items()})
                return found if copies == 1 else {key: x[:1] for key, x in found.items()}

            if is_dense:
                return _in_strips(run, pixels, metadata["patch_size"][0], outputs)
            return run(pixels)

        return _answer_each(answer, count, outputs)

    others = {
        key: tf.TensorSpec([None, *x.shape[1:]], x.dtype, key)
        for key, x in specs.items()
        if key != name
    }
    files = tf.TensorSpec([None], tf.string, name + BYTES_SUFFIX)
    return serve_bytes.get_concrete_function(**others, **{files.name: files})


def _checked_headers(
    files: tf.Tensor, count: tf.Tensor, spec: tf.TensorSpec, letterboxes: bool
) -> tf.Tensor:
    """Returns a row of header fields for each file. All sizes are checked before any decoding."""
    limit = MAX_IMAGE_PIXELS if letterboxes else MAX_FULL_SIZE_PIXELS

    def check(index: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        name = "Image " + tf.as_string(index)
        header = read_header(files[index], name)
        size = upright_size(header)
        stated = [name, " is ", size[1], " x ", size[0], " pixels"]
        size = refusing(
            size,
            unless=(_area(size) <= limit) & (tf.reduce_max(size) <= MAX_IMAGE_SIDE),
            message=[
                *stated,
                f", more than the limit of {limit:,}, or of {MAX_IMAGE_SIDE:,} a side.",
            ],
        )
        for axis, side in enumerate(["high", "wide"]):
            if fixed := spec.shape[axis + 1]:
                message = [*stated, f", but the model takes images that are {fixed} {side}."]
                size = refusing(size, unless=size[axis] == fixed, message=message)
        return tf.stack(header), size

    headers, sizes = tf.map_fn(
        check, tf.range(count), fn_output_signature=(tf.int64, tf.int64), parallel_iterations=1
    )
    padded = _area(tf.reduce_max(sizes, 0)) * tf.cast(count, tf.float64)
    return refusing(
        headers,
        unless=(padded <= limit) | letterboxes,
        message=[f"Padded to one size, the images pass {limit:,} pixels. Send fewer at a time."],
    )


def _area(size: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(tf.cast(size, tf.float64))


def _in_strips(
    run: Callable, pixels: tf.Tensor, patch_height: int, outputs: Mapping[str, tf.TensorSpec]
) -> dict[str, tf.Tensor]:
    """Runs a dense model strip by strip. Strips overlap by the patch margin, so no seams show."""
    ((key, output),) = outputs.items()
    height, width = tf.shape(pixels)[0], tf.shape(pixels)[1]
    step = tf.maximum(STRIP_PIXELS // width, patch_height)

    def body(top: tf.Tensor, strips: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        first = tf.maximum(top - (patch_height - 1) // 2, 0)
        found = run(pixels[first : top + step + patch_height // 2])[key]
        return top + step, strips.write(top // step, found[0, top - first : top - first + step])

    empty = tf.TensorArray(output.dtype, (height + step - 1) // step, infer_shape=False)
    _, strips = tf.while_loop(lambda top, _: top < height, body, (0, empty), parallel_iterations=1)
    return {key: tf.expand_dims(strips.concat(), 0)}


def _answer_each(
    answer: Callable, count: tf.Tensor, outputs: Mapping[str, tf.TensorSpec]
) -> dict[str, tf.Tensor]:
    """Runs one image at a time, so that sizes may differ. Smaller outputs are padded with zeros."""

    def body(index: tf.Tensor, answers: dict, largest: dict) -> tuple[tf.Tensor, dict, dict]:
        found = answer(index)
        return (
            index + 1,
            {key: answers[key].write(index, x) for key, x in found.items()},
            {key: tf.maximum(largest[key], tf.shape(x)) for key, x in found.items()},
        )

    def joined(key: str) -> tf.Tensor:
        def padded(index: tf.Tensor) -> tf.Tensor:
            values = answers[key].read(index)
            return tf.pad(values, tf.stack([0 * largest[key], largest[key] - tf.shape(values)], 1))

        rows = tf.map_fn(padded, tf.range(count), fn_output_signature=outputs[key].dtype)
        shape = tf.concat([[count * largest[key][0]], largest[key][1:]], 0)
        return tf.ensure_shape(tf.reshape(rows, shape), [None, *outputs[key].shape[1:]])

    empty = {key: tf.TensorArray(x.dtype, count, infer_shape=False) for key, x in outputs.items()}
    smallest = {key: tf.zeros(x.shape.rank, tf.int32) for key, x in outputs.items()}
    _, answers, largest = tf.while_loop(
        lambda index, *_: index < count, body, (0, empty, smallest), parallel_iterations=1
    )
    return {key: joined(key) for key in outputs}
