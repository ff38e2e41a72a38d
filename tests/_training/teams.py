"""What test_teams.py runs in new processes, since devices and workers are set once in each.

python -m tests._training.teams FOLDER [devices] [worker0 worker1]
"""

import multiprocessing
import os
import pickle
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import tensorflow as tf

import keras_landmarks
from keras_landmarks._geometry.anatomy import Anatomy
from keras_landmarks._tasks.recipe import TrainingSettings
from keras_landmarks._training.learner import Learner
from keras_landmarks._training.team import Team, read_cluster
from keras_landmarks._training.workers import Workers
from keras_landmarks.models import PoseDetector, ScanLandmarker, VoteLandmarker, unet
from keras_landmarks.models._pose_network import light_backbone
from tests.pose_data import draw_scene
from tests.private_network import tf_config


def landmarker(rank=2):
    backbone = unet((*[None] * rank, 1), widths=(8,), blocks=0)
    return VoteLandmarker(backbone, 3, radius=3)


def points_batch(rng):
    """The second half has far fewer voters, and other intensities."""
    images = rng.normal(size=(4, 16, 12, 1)) * np.reshape([1, 1, 3, 3], (4, 1, 1, 1))
    points = rng.uniform(2, 10, (4, 3, 2))
    points[2, 1:], points[3] = np.nan, 1e4
    return images.astype("float32"), {"points": points.astype("float32")}


def detector():
    return PoseDetector(3, image_size=96, width=8, backbone=light_backbone((8, 8), (0, 1)))


def pose_batch(rng):
    """The second half has one object in all."""
    images, boxes, keypoints, _ = map(
        np.array, zip(*[draw_scene(rng, 2) for _ in range(4)], strict=True)
    )
    boxes[2, 1:] = boxes[3] = 0
    return images, {"boxes": boxes.astype("float32"), "keypoints": keypoints.astype("float32")}


def scan_landmarker():
    anatomy = Anatomy(
        names=["a", "b", "c"],
        mean_shape=np.eye(3) * 9,
        shape_spread_mm=1,
        coarse_spacing_mm=2,
        fine_spacing_mm=1,
    )
    return ScanLandmarker(landmarker(3), landmarker(3), anatomy)


def crops_batch(rng):
    crops = rng.normal(size=(4, 8, 8, 8, 1)).astype("float32")
    points = rng.uniform(1, 7, (4, 3, 3)).astype("float32")
    inputs = {"coarse_crops": crops, "fine_crops": crops, "fine_landmarks": np.int32([0, 1, 2, 0])}
    return inputs, {"coarse_points": points, "fine_points": points[:, :1]}


def learn(build, make_batch, strategy):
    """The losses of some steps on fixed data, and then the weights, in one vector."""
    keras.utils.set_random_seed(0)
    recipe = SimpleNamespace(training=TrainingSettings())
    plan = SimpleNamespace(model=build(), rebuild=build, recipe=recipe, loss=None)
    learner, rng = Learner(plan, strategy), np.random.default_rng(0)
    learner.optimizer.global_clipnorm = 0.1  # so that every step is clipped
    batches = [tf.nest.map_structure(tf.constant, make_batch(rng)) for _ in range(5)]
    losses = [learner.step(batch, 0.003) for batch in batches]
    learner.update_original()
    return np.concatenate([losses, *(weights.ravel() for weights in plan.model.get_weights())])


def fit(build, make_batch, strategy, validate=False):
    """As a user would: the history of plain `compile` and `fit`."""
    with strategy.scope():
        model = build()
        model.compile(keras.optimizers.Adam(0.01))
    data = tf.data.Dataset.from_tensors(make_batch(np.random.default_rng(0)))
    return model.fit(
        data.repeat(4),
        epochs=2,
        validation_data=data if validate else None,
        shuffle=False,
        verbose=0,
    ).history


def on_devices():
    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
    strategy = Team().strategy()
    yield "replicas", strategy.num_replicas_in_sync
    yield "learnt points", learn(landmarker, points_batch, strategy)
    yield "fit points", fit(landmarker, points_batch, strategy, validate=True)
    yield "fit pose", fit(detector, pose_batch, strategy)
    yield "fit scans", fit(scan_landmarker, crops_batch, strategy)


def on_worker(index):
    """Each has a working folder of its own, so neither sees the other's runs."""
    os.environ["TF_CONFIG"] = tf_config(index)
    strategy = Workers(read_cluster()).strategy()
    yield "learnt points", learn(landmarker, points_batch, strategy)
    yield "learnt pose", learn(detector, pose_batch, strategy)
    yield "fit points", fit(landmarker, points_batch, strategy)

    def train(run, source="../pixels.toml", *, signal_at_step=None, **options):
        """Gives what it raised. The signal goes to the second worker alone."""
        step = Learner.step

        def signalling_step(learner, *arguments):
            if (
                index
                and signal_at_step
                and learner.optimizer.iterations.numpy() == signal_at_step[1]
            ):
                os.kill(os.getpid(), signal_at_step[0])
            return step(learner, *arguments)

        Learner.step = signalling_step
        try:
            keras_landmarks.train(source, run, **options)
        except (KeyboardInterrupt, keras_landmarks.InputError, OSError) as error:
            return error
        finally:
            Learner.step = step

    yield "interrupted", train("run", signal_at_step=(signal.SIGINT, 7))
    yield "resumed", train("run", None, resume=True)
    settings = {"training.batch_size": 3, "training.steps": 10**6}
    yield "timed", train("timed", minutes=[0.001, 99][index], settings=settings)
    yield "no data", train("none", settings={"data.path": ["../pixels", "nowhere"][index]})
    yield "other data", train("other", settings={"data.path": ["../pixels", "../fewer"][index]})
    yield "lost", train("lost", signal_at_step=(signal.SIGKILL, 12))


def record(folder, results):
    folder.mkdir()
    os.chdir(folder)
    for name, result in results:
        Path(f"{name}.pickle").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    jobs = {"devices": on_devices(), "worker0": on_worker(0), "worker1": on_worker(1)}
    fork = multiprocessing.get_context("fork")  # which spares each the imports
    for name in sys.argv[2:]:
        fork.Process(target=record, args=(folder / name, jobs[name])).start()
