import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_landmarks.layers import FullyConvHead, PlanarConv, ResidualBlock
from keras_landmarks.models import to_fully_convolutional
from keras_landmarks.models._rescaling import keep_channels_last
from tests.backends import compiled, to_numpy
from tests.layer_check import assert_same, every_runtime
from tests.model_check import check_model
from tests.patch_reference import (
    classifier,
    patch_by_patch,
    patches_of,
    randomised,
    stored_metadata,
)


def assert_exact(model, padding="same", size=None):
    dense = to_fully_convolutional(model, padding=padding, patch_size=size)
    *_, channels = dense.input.shape
    lengths = np.array([6, 5, 4][: len(dense.input.shape) - 2])
    if padding == "valid":
        lengths += np.subtract(dense.metadata["patch_size"], 1)
    images = np.random.default_rng(1).normal(size=(2, *lengths, channels)).astype("float32")
    assert_same(dense(images), patch_by_patch(model, images, padding, size))
    return dense


def random_step(x, rng):
    rank, room = x.ndim - 2, np.array(x.shape[1:-1])
    size, strides = (
        rng.integers(1, np.minimum(room, 3) + 1).tolist(),
        rng.integers(1, 3, rank).tolist(),
    )
    rate = np.where(room >= 2 * np.array(size) - 1, 2, 1).tolist()
    margins = rng.integers(0, np.where(room > 2, 2, 1)[:, None], (rank, 2)).tolist()

    def nd(name):
        return getattr(layers, f"{name}{rank}D")

    def branches(merge):
        left = nd("Conv")(4, size, activation="tanh")(x)
        right = nd("Cropping")([(n // 2, (n - 1) // 2) for n in size])(
            nd("Conv")(4, 1, padding="same")(x)
        )
        return merge([left, right])

    steps = [
        lambda: nd("Conv")(4, size, strides=strides, activation="relu")(x),
        lambda: nd("Conv")(3, size, dilation_rate=rate, use_bias=False)(x),
        lambda: nd("MaxPooling")(size, strides)(x),
        lambda: nd("AveragePooling")(size, strides)(x),
        lambda: nd("Cropping")(margins)(x),
        lambda: layers.Dropout(0.5)(layers.ELU()(layers.BatchNormalization()(x))),
        lambda: layers.Rescaling(0.5, 0.1)(layers.LayerNormalization(epsilon=0.1)(x)),
        lambda: branches(
            rng.choice([layers.Add, layers.Concatenate, layers.Maximum, layers.Multiply])()
        ),
        lambda: keras.Sequential([layers.Dense(3), nd("Conv")(4, size)])(x),
    ]
    if rank == 2:
        steps.append(lambda: layers.DepthwiseConv2D(size, strides[0], depth_multiplier=2)(x))
        steps.append(lambda: layers.SeparableConv2D(4, size, dilation_rate=rate)(x))
    if room.min() >= 7:
        options = {"strides": strides[0], "padding": "valid"}
        steps.append(lambda: ResidualBlock(4, bottleneck=bool(rng.integers(2)), **options)(x))
        steps.append(lambda: PlanarConv(4, 3, **options)(x))
    return steps[rng.integers(len(steps))]()


def random_classifier(rank, rng):
    x = inputs = keras.Input((*rng.integers(9, 24 if rank == 2 else 13, rank).tolist(), 2))
    for _ in range(rng.integers(3, 8)):
        x = random_step(x, rng)
    end = rng.choice(
        ["Flatten", "Flatten", f"GlobalMaxPooling{rank}D", f"GlobalAveragePooling{rank}D"]
    )
    x = layers.Dropout(0.2)(getattr(layers, end)()(x))
    if rng.random() < 0.3:
        x = layers.BatchNormalization()(x)
    x = layers.Dense(3, rng.choice(["softmax", "linear"]).item())(layers.Dense(5, "tanh")(x))
    return randomised(keras.Model(inputs, x), rng)


@pytest.mark.parametrize("seed", range(18))
def test_random_architectures_equal_patch_by_patch(seed):
    rng = np.random.default_rng(seed)
    assert_exact(random_classifier(2 if seed % 3 else 3, rng), "same" if seed % 4 else "valid")


def test_a_pools_stride_becomes_the_dense_layers_dilation():
    model = classifier(
        (1, 5, 1), layers.Conv2D(1, (1, 2), use_bias=False), layers.MaxPooling2D((1, 2)),
        layers.Flatten(), layers.Dense(1, use_bias=False),
    )  # fmt: skip
    model.set_weights([np.ones((1, 2, 1, 1)), np.array([[1.0], [10.0]])])
    signal = np.float32([3, 1, 4, 1, 5, 9, 2, 6]).reshape(1, 1, 8, 1)
    found = to_fully_convolutional(model, padding="valid")(signal)
    assert to_numpy(found).ravel().tolist() == [65, 145, 146, 124]


def test_a_dropped_last_row_does_not_shift_the_map_and_softmax_is_per_pixel(rng):
    stages = [layer for _ in range(3) for layer in (layers.Conv2D(4, 3), layers.MaxPooling2D())]
    model = classifier(
        (31, 31, 3), *stages, layers.Flatten(), layers.Dense(3), layers.Softmax(axis=1)
    )
    dense = assert_exact(model)
    np.testing.assert_allclose(to_numpy(dense(rng.random((1, 9, 7, 3)))).sum(-1), 1, atol=1e-5)
    assert any(isinstance(layer, FullyConvHead) for layer in dense.layers)


class Block(layers.Layer):
    def __init__(self):
        super().__init__()
        self.convolution = layers.Conv2D(2, 3)

    def build(self, shape):
        self.convolution.build(shape)

    def call(self, x):
        return ops.relu(self.convolution(x) + x[:, 1:-1, 1:-1])


def shared_twice(x):
    convolution = layers.Conv2D(2, 2)
    return convolution(layers.MaxPooling2D()(convolution(x)))


def two_scales(x):
    fine = layers.Flatten()(layers.Cropping2D(3)(x))
    coarse = layers.Flatten()(layers.AveragePooling2D(3)(x))
    return layers.Concatenate(axis=1)([fine, coarse, layers.GlobalMaxPooling2D()(x)])


def adapted(x):
    normalization = layers.Normalization()
    normalization.adapt(np.random.default_rng(0).normal(3, 2, (4, 10, 8, 2)))
    return normalization(x)


def nested_of_any_size(x):
    inputs = keras.Input((None, None, 2))
    inner = keras.Model(inputs, [layers.Conv2D(3, 3, 2)(inputs), layers.MaxPooling2D(3, 2)(inputs)])
    return layers.Concatenate()(inner(x))


EXACT = {
    "operators": lambda x: ops.mean(ops.tanh(x * 2 - 1)[:, 1::2, :-3] / 3, axis=(1, 2)),
    "centre": lambda x: layers.Conv2D(3, 3)(x)[:, 4, 2, 1:],
    "centre crop": lambda x: layers.CenterCrop(5, 3)(x),
    "lambda": lambda x: layers.Lambda(lambda v: ops.square(v) + 1)(x),
    "own activation": lambda x: layers.Conv2D(2, 3, activation=lambda v: v * v)(x),
    "own block": lambda x: Block()(x),
    "shared layer": shared_twice,
    "two scales": two_scales,
    "adapted normalisation": adapted,
    "given normalisation": lambda x: layers.Normalization(mean=[1, 2], variance=[3, 4])(x),
    "nested": nested_of_any_size,
    "same that adds nothing": lambda x: layers.MaxPooling2D(padding="same")(x),
    "groups": lambda x: layers.Conv2D(4, 3, groups=2)(layers.MaxPooling2D()(x)),
    "augmentation": lambda x: layers.SpatialDropout2D(0.5)(layers.RandomFlip()(x)),
    "shared slopes": lambda x: layers.PReLU(shared_axes=[1, 2])(x),
    "layers of vectors": lambda x: layers.GroupNormalization(2)(
        layers.PReLU()(layers.Reshape([-1])(x))
    ),
    "head": lambda x: FullyConvHead(3, (2, 3), hidden_units=[4])(layers.MaxPooling2D()(x)),
    "kept axes": lambda x: layers.Conv2D(2, 1)(layers.GlobalAveragePooling2D(keepdims=True)(x)),
    "residual": lambda x: ResidualBlock(4, strides=2, padding="valid")(x),
}


def around(body):
    inputs = keras.Input((10, 8, 2))
    model = keras.Model(inputs, layers.Dense(2)(layers.Flatten()(body(inputs))))
    return randomised(model, np.random.default_rng(0))


@pytest.mark.parametrize("name", EXACT)
def test_other_ways_to_write_a_classifier(name):
    assert_exact(around(EXACT[name]))


REFUSED = {
    "same convolution": lambda x: layers.Conv2D(1, (1, 3), padding="same", name="culprit")(x),
    "same pooling": lambda x: layers.MaxPooling2D(3, padding="same", name="culprit")(x),
    "same residual": lambda x: ResidualBlock(2, name="culprit")(x),
    "same planar": lambda x: PlanarConv(2, 2, strides=2, name="culprit")(x),
    "padding": lambda x: layers.ZeroPadding2D(name="culprit")(x),
    "nested": lambda x: keras.Sequential([layers.UpSampling2D(name="culprit")])(x),
    "patch statistics": lambda x: layers.GroupNormalization(1, name="culprit")(x),
    "patch mean": lambda x: layers.Lambda(lambda v: v - ops.mean(v, (1, 2), True), name="culprit")(
        x
    ),
    "softmax over rows": lambda x: layers.Softmax(axis=1, name="culprit")(x),
    "slopes by place": lambda x: layers.PReLU(name="culprit")(x),
    "mirror": lambda x: layers.Lambda(lambda v: ops.flip(v, 1), name="culprit")(x),
    "excitation": lambda x: layers.Multiply(name="culprit")(
        [x, layers.GlobalAveragePooling2D(keepdims=True)(x)]
    ),
    "unequal strides": lambda x: layers.Add(name="culprit")(
        [layers.MaxPooling2D()(x), x[:, :5, :4]]
    ),
    "channels first": lambda x: layers.Flatten("channels_first", name="culprit")(x),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_without_a_dense_form_is_refused_by_its_layer(name):
    with pytest.raises(ValueError, match=r"no exact dense form.*culprit.*SlidingWindow"):
        to_fully_convolutional(around(REFUSED[name]))


def test_the_probe_catches_a_layer_that_only_seemed_to_treat_cells_alone():
    limiter = layers.Lambda(lambda x: x / ops.maximum(ops.mean(x, (1, 2), keepdims=True), 50))
    with pytest.raises(ValueError, match=r"differs from it on a probe.*SlidingWindow"):
        to_fully_convolutional(around(limiter))


def test_a_classifier_of_any_size_needs_a_patch_size():
    model = classifier((None, None, 1), layers.Conv2D(2, 3, 2), layers.GlobalMaxPooling2D())
    with pytest.raises(ValueError, match="Give a patch_size"):
        to_fully_convolutional(model)
    assert_exact(model, size=(8, 7))


def test_a_model_that_is_no_classifier_is_refused():
    with pytest.raises(ValueError, match="one vector a patch"):
        to_fully_convolutional(classifier((5, 5, 1), layers.Conv2D(2, 3)))


def test_an_image_smaller_than_the_patch():
    model = classifier((5, 5, 1), layers.Flatten(), layers.Dense(2))
    assert to_fully_convolutional(model)(np.ones((1, 1, 2, 1))).shape == (1, 1, 2, 2)
    dense = to_fully_convolutional(model, padding="valid")
    with pytest.raises(ValueError, match="smaller than the patch"):
        dense(np.ones((1, 4, 9, 1)))


@pytest.mark.tensorflow
def test_an_image_smaller_than_the_patch_fails_when_sizes_are_unknown():
    import tensorflow as tf

    dense = to_fully_convolutional(classifier((5, 5, 1), layers.Flatten()), padding="valid")
    with pytest.raises(tf.errors.InvalidArgumentError, match="smaller than the patch"):
        tf.function(dense, input_signature=[tf.TensorSpec([None, None, None, 1])])(
            tf.ones((1, 4, 9, 1))
        )


def test_mixed_precision(rng):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = around(lambda x: layers.BatchNormalization()(shared_twice(x)))
    finally:
        keras.config.set_dtype_policy("float32")
    images = rng.random((1, 6, 5, 2), "float32")
    assert_same(to_fully_convolutional(model)(images), patch_by_patch(model, images), atol=0.02)


def rich_classifier(rank):
    def nd(name):
        return getattr(layers, f"{name}{rank}D")

    return classifier(
        (*(19, 18, 17)[:rank], 2),
        layers.Rescaling(1 / 255),
        nd("Conv")(4, 2, activation="relu"),
        nd("MaxPooling")(2),
        layers.SeparableConv2D(4, 2) if rank == 2 else layers.Conv3D(4, 2),
        ResidualBlock(4, padding="valid"),
        nd("AveragePooling")(2, 1),
        layers.Flatten(),
        layers.PReLU(),
        layers.Dense(3, "softmax"),
        dtype="uint8",
    )


@pytest.mark.parametrize("rank", [2, 3])
def test_every_runtime_agrees_on_two_sizes(rank, rng, tmp_path):
    model = rich_classifier(rank)
    runtimes = every_runtime(to_fully_convolutional(model), tmp_path)
    for batch, *size in [(2, 5, 4, 3), (1, 3, 7, 2)]:
        images = rng.integers(256, size=(batch, *size[:rank], 2), dtype="uint8")
        expected = patch_by_patch(model, images)
        for name, runtime in runtimes.items():
            assert_same(runtime({"images": images}), expected, where=name)
    for metadata in stored_metadata(runtimes, tmp_path):
        assert metadata["patch_size"] == [19, 18, 17][:rank]


def test_is_exact_under_xla(rng):
    model = rich_classifier(2)
    images = rng.integers(256, size=(2, 5, 4, 2), dtype="uint8")
    assert_same(compiled(to_fully_convolutional(model))(images), patch_by_patch(model, images))


@pytest.mark.parametrize("rank", [2, 3])
def test_trains_further_and_leaves_the_classifier_alone(rank, rng):
    model = rich_classifier(rank)
    before = model.get_weights()
    dense = to_fully_convolutional(model)
    first = dense.weights[0].numpy()
    images = rng.integers(256, size=(2, *[4] * rank, 2), dtype="uint8")
    dense.compile(keras.optimizers.SGD(0.05), "sparse_categorical_crossentropy")
    losses = [dense.train_on_batch(images, np.ones(images.shape[:-1])) for _ in range(5)]
    assert losses[-1] < losses[0]
    assert not np.array_equal(dense.weights[0], first)
    assert all(map(np.array_equal, model.get_weights(), before))


def test_learns_under_fit_which_pixels_have_a_bright_neighbour(rng):
    keras.utils.set_random_seed(0)
    dense = to_fully_convolutional(
        classifier(
            (5, 5, 1), layers.Conv2D(8, 2, activation="tanh"), layers.MaxPooling2D(),
            layers.Flatten(), layers.Dense(2, "softmax"),
        )
    )  # fmt: skip
    images = (rng.random((2, 4, 16, 16, 1)) < 0.1).astype("float32")
    labels = [patches_of(x, 3, padding="same").max((3, 4, 5)) for x in images]
    dense.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    dense.fit(np.repeat(images[0], 80, 0), np.repeat(labels[0], 80, 0), batch_size=4, verbose=0)
    assert np.mean(dense.predict_on_batch(images[1]).argmax(-1) == labels[1]) > 0.97


def test_model_check(rng, tmp_path):
    model = classifier(
        (8, 7, 2), layers.Rescaling([0.5, 2], [0, 1]), layers.Conv2D(3, 2), layers.Cropping2D(1),
        layers.SpatialDropout2D(0.0), layers.MaxPooling2D(), layers.Flatten(), layers.PReLU(),
        layers.Dense(3, "softmax"),
    )  # fmt: skip
    keep_channels_last(model)  # Or else the classifier itself fails under "channels_first".
    images, labels = rng.random((2, 5, 4, 2), "float32"), rng.integers(3, size=(2, 5, 4))
    check_model(
        lambda: to_fully_convolutional(model, input_range="0,1"),
        images,
        labels,
        tmp_path,
        loss="sparse_categorical_crossentropy",
    )


@pytest.mark.parametrize("loss", ["categorical_crossentropy", keras.losses.Dice(axis=(1, 2, 3))])
def test_a_weight_for_each_image_is_not_taken_for_one_for_each_column(loss, rng):
    model = classifier((2, 2, 1), layers.Flatten(), layers.Dense(2, "softmax"))
    dense = to_fully_convolutional(model)
    dense.compile(loss=loss)
    images, labels = rng.random((2, 3, 2, 1), "float32"), np.eye(2)[rng.integers(2, size=(2, 3, 2))]
    weighted = dense.evaluate(images, labels, sample_weight=np.array([2.0, 0.0]), verbose=0)
    assert weighted == pytest.approx(dense.evaluate(images[:1], labels[:1], verbose=0), rel=1e-5)
