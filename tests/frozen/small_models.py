"""A tiny model and its inputs for each class that a `.keras` file may hold."""

import keras
import numpy as np
from keras import layers as stock

from keras_landmarks import layers, losses, metrics, models


def around(make_outputs, **shapes):
    """`make_outputs` gets a free-sized input for each of the shapes."""

    def make(rng):
        arrays = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
        inputs = {
            name: keras.Input((*[None] * (len(shape) - 2), shape[-1]), name=name)
            for name, shape in shapes.items()
        }
        return keras.Model(inputs, make_outputs(**inputs)), arrays

    return make


def whole(make_model, *shape, dtype="float32"):
    top = 255 if dtype == "uint8" else 1
    return lambda rng: (make_model(), {"images": rng.uniform(0, top, shape).astype(dtype)})


def suppression(rng):
    corners = rng.uniform(0, 30, (2, 12, 2))
    arrays = {
        "boxes": np.concatenate([corners, corners + 20], -1),
        "scores": rng.random((2, 12, 3)),
        "keypoints": rng.uniform(0, 50, (2, 12, 4, 3)),
    }
    inputs = {name: keras.Input((None, *x.shape[2:]), name=name) for name, x in arrays.items()}
    nms = layers.BatchKeypointNMS(iou_threshold=0.3, max_detections=8, classes=[0, 2])
    return keras.Model(inputs, nms(*inputs.values())), arrays


def letterboxed(images):
    canvas = layers.Letterbox(16)(images)
    raw = stock.Reshape((-1, 11))(stock.Conv2D(11, 4, 4, activation="sigmoid")(canvas["images"]))
    nms = layers.YoloPoseNMS(2, channels_first=False, max_detections=5, iou_threshold=0.9)
    return layers.Unletterbox()(nms(raw), canvas)


def compiled_votes(rng):
    model, arrays = around(lambda x: layers.VoteHead(2, radius=3)(x), x=(1, 6, 5, 3))(rng)
    model.compile("sgd", losses.VoteLoss(radius=3, offset_weight=2.0))
    return model, arrays


def vote_landmarker():
    model = models.VoteLandmarker(models.unet((None, None, 1), widths=(4, 6)), 2, radius=4)
    model.compile(metrics=[metrics.MeanDistance(spacing=(1, 2)), metrics.SuccessRate(3)])
    return model


def instance_segmenter():
    backbone = keras.Sequential([keras.Input((None, None, 1)), stock.Conv2D(4, 2, 2)])
    options = {"threshold": 0.001, "min_size": 2, "min_score": 0, "max_instances": 12, "hops": 1}
    model = models.InstanceSegmenter(backbone, metadata={"stain": "DAPI"}, **options)
    model.compile("sgd", loss=losses.InstanceLoss(object_size=5, offset_weight=3.0))
    return model


def classifier():
    stack = [stock.Conv2D(3, 2), stock.MaxPooling2D(), stock.Conv2D(3, 2), stock.Flatten()]
    head = [stock.Dense(4), stock.GroupNormalization(2), stock.Dense(2, "softmax")]
    return keras.Sequential([keras.Input((7, 7, 2)), *stack, *head])


def classifier_3d():
    stack = [stock.AveragePooling3D(2), stock.Conv3D(3, 2), stock.Flatten(), stock.Dense(2)]
    return keras.Sequential([keras.Input((5, 5, 5, 1)), *stack])


def pose_detector():
    backbone = models.resnet(widths=(4, 6), blocks=1, stem_stride=4, stride=(4, 8))
    return models.PoseDetector(
        3, num_classes=2, image_size=32, object_size=12, backbone=backbone, width=8,
        score_threshold=0.001, max_detections=3, metadata={"keypoint_names": ["a", "b", "c"]},
    )  # fmt: skip


SMALL_MODELS = {
    "VoteAggregation2D": around(
        lambda p, o: layers.VoteAggregation2D(interpolation="nearest")(p, o),
        p=(1, 6, 5, 3),
        o=(1, 6, 5, 4),
    ),
    "VoteAggregation3D": around(
        lambda p, o: layers.VoteAggregation3D(threshold=0.4)(p, o),
        p=(1, 4, 5, 3, 2),
        o=(1, 4, 5, 3, 6),
    ),
    "VotePeaks": around(lambda x: layers.VotePeaks(window=5)(x), x=(2, 7, 6, 3)),
    "VoteHead": compiled_votes,
    "VoteDecode": around(
        lambda **votes: layers.VoteDecode(radius=4, stride=2)(votes),
        probabilities=(1, 6, 5, 2),
        offsets=(1, 6, 5, 4),
    ),
    "BatchKeypointNMS": suppression,
    "YoloPoseNMS": around(letterboxed, images=(1, 10, 20, 3)),
    "PatchExtract": around(lambda x: layers.PatchExtract(2, strides=2)(x), x=(1, 5, 6, 2)),
    "PatchFold": around(lambda x: layers.PatchFold(2)(x), x=(1, 3, 4, 8)),
    "ContextualAttention": around(
        lambda q, k: layers.ContextualAttention()(q, k), q=(1, 5, 4, 3), k=(1, 5, 4, 3)
    ),
    "FullyConvHead": around(
        lambda x: layers.FullyConvHead(2, 3, hidden_units=[4, 4])(x), x=(1, 5, 6, 2)
    ),
    "PlanarConv": around(lambda x: layers.PlanarConv(3, 3, strides=2)(x), x=(1, 5, 4, 6, 2)),
    "ResidualBlock": around(
        lambda x: layers.ResidualBlock(8, bottleneck=True)(layers.ResidualBlock(4, strides=2)(x)),
        x=(1, 6, 5, 4),
    ),
    "VoteLandmarker": whole(vote_landmarker, 1, 12, 16, 1),
    "PoseDetector": whole(pose_detector, 1, 20, 30, 3, dtype="uint8"),
    "SlidingWindow": whole(lambda: models.SlidingWindow(classifier()), 1, 6, 9, 2),
    "to_fully_convolutional": whole(
        lambda: models.to_fully_convolutional(classifier()), 1, 6, 9, 2
    ),
    "to_fully_convolutional_3d": whole(
        lambda: models.to_fully_convolutional(classifier_3d()), 1, 4, 5, 3, 1
    ),
}
SINCE_FORMAT_2 = {
    "VoteInstances": around(
        lambda p, o: layers.VoteInstances(max_instances=6, min_size=2, hops=1, merge_depth=1)(
            p, 4 * o - 2
        ),
        p=(2, 5, 9, 8, 1),
        o=(2, 5, 9, 8, 3),
    ),
    "InstanceSegmenter": whole(instance_segmenter, 1, 13, 16, 1),
}
