"""Scores a pose detector during training, and fits its suppression and confidence."""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._geometry.letterbox import to_image
from keras_landmarks._runtimes.predictor import Arrays
from keras_landmarks._tasks.examples import Sample, Split
from keras_landmarks._tasks.pose.confidence import fitted_half_mass
from keras_landmarks._tasks.pose.examples import PosedImage
from keras_landmarks._tasks.pose.numbering import oks_sigmas
from keras_landmarks._tasks.pose.recipe import PoseRecipe
from keras_landmarks._tasks.pose.scores import detect_and_score
from keras_landmarks._tasks.pose.suppression import choose_suppression, least_iou
from keras_landmarks._tasks.pose.tally import tally_poses
from keras_landmarks.io import Skeleton
from keras_landmarks.models.pose_detector import PoseDetector

# Scoring during training uses no more images than this. The final score has no such limit.
MAX_MONITORED = 200
# The suppression is chosen on this many of them, by this many candidates in each.
MAX_FOR_SUPPRESSION, CANDIDATES = 60, 1000


class Validator:
    def __init__(
        self,
        learner: PoseDetector,
        image_size: int,
        recipe: PoseRecipe,
        split: Split[PosedImage],
        skeleton: Skeleton,
    ) -> None:
        self.learner, self.detector = learner, learner.with_options(image_size=image_size)
        self.given, self.split, self.skeleton = recipe.suppression, split, skeleton
        self.fits_confidence = recipe.model.vote_confidence
        self.true_overlap = least_iou([example.image for example in split.trained])
        self.scored: list[PosedImage] = []
        self.candidates: list[Arrays] = []
        self.found: list[Arrays] = []
        signature = [tf.TensorSpec((None, None, 3), tf.uint8)]
        self.run = tf.function(self._detect, input_signature=signature, autograph=False)

    def _detect(self, pixels: tf.Tensor) -> tuple[dict[str, tf.Tensor], ...]:
        canvas = self.detector.letterbox(pixels[None])
        raw = self.detector.network(canvas["images"])
        best = tf.argsort(-tf.reduce_max(raw["scores"][0], 1))[:CANDIDATES]
        own = {key: tf.gather(raw[key], best, axis=1) for key in ("boxes", "scores", "keypoints")}
        return (
            self.detector(pixels[None]),
            own,
            canvas["scale"],
            canvas["offset"] - raw.get("label_offset", 0.0),
        )

    def _find(self, pixels: np.ndarray, source: Path) -> Arrays:
        found, own, scale, offset = keras.tree.map_structure(
            lambda x: x.numpy()[0], self.run(pixels)
        )
        own["boxes"] = to_image(own["boxes"], np.tile(scale, 2), np.tile(offset, 2))
        own["keypoints"][..., :2] = to_image(own["keypoints"][..., :2], scale, offset)
        missing = [(0, CANDIDATES - len(own["scores"]))]
        self.candidates.append(
            {k: np.pad(x, missing + [(0, 0)] * (x.ndim - 1)) for k, x in own.items()}
        )
        return found

    def validate(self) -> dict[str, float]:
        self.detector.network.set_weights(self.learner.network.get_weights())
        self.scored = Sample(self.split.sample.chosen(), MAX_MONITORED).chosen()
        self.candidates = []
        finders = [self._find] * len(self.scored)
        self.found, scores = detect_and_score(finders, self.scored, self.skeleton)
        return scores.metrics

    def deliver(self) -> PoseDetector:
        self.detector.network.set_weights(self.learner.network.get_weights())
        rows = Sample(range(len(self.scored)), MAX_FOR_SUPPRESSION).chosen()
        if not rows:
            return self.detector.with_options()
        images, candidates = (
            [self.scored[x].image for x in rows],
            [self.candidates[x] for x in rows],
        )
        sigmas = oks_sigmas(self.skeleton)
        chosen = choose_suppression(self.given, images, candidates, sigmas, self.true_overlap)
        if self.fits_confidence:
            tally = tally_poses(images, [self.found[x] for x in rows], sigmas)
            chosen["half_mass"] = fitted_half_mass(tally)
        return self.detector.with_options(**chosen)
