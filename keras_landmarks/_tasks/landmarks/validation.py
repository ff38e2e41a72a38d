"""Scores a `ScanLandmarker` on the held-back scans, and calibrates `radius_mm` on the results."""

import numpy as np
import tensorflow as tf

from keras_landmarks._tasks.examples import Sample
from keras_landmarks._tasks.landmarks.examples import LabelledScan
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._tasks.landmarks.radius_calibration import calibrate
from keras_landmarks.models import ScanLandmarker


class Validator:
    def __init__(self, model: ScanLandmarker, sample: Sample[LabelledScan]) -> None:
        self.model, self.sample = model, sample
        specs = {name: tf.TensorSpec(tensor.shape) for name, tensor in model.input.items()}
        search = tf.function(model.get_layer("search").uncalibrated, autograph=False)
        self.run = search.get_concrete_function(**specs)
        # The first call optimises the graph. It is made here so that it is not timed as validation.
        self.run(images=tf.zeros((1, 1, 1, 1, 1)), affine=tf.eye(4, batch_shape=[1]))

    def validate(self) -> dict[str, float]:
        self.features, self.errors, found = [], [], []
        for case in self.sample.chosen():
            scan = case.read(self.model.anatomy.fine_spacing_mm)
            inputs = model_inputs(scan).items()
            outputs = self.run(**{name: tf.constant(x.astype(np.float32)) for name, x in inputs})
            errors = np.linalg.norm(outputs["points_mm"][0] - case.points_mm, axis=-1)
            labelled = np.isfinite(errors)
            self.errors.append(errors[labelled])
            self.features.append(outputs["error_features"][0].numpy()[labelled])
            found.append(outputs["found"][0].numpy()[labelled])
        return {
            "mean_error_mm": float(np.concatenate(self.errors).mean()),
            "found": float(np.concatenate(found).mean()),
        }

    def calibrated_copy(self) -> ScanLandmarker:
        """Copies the model, and calibrates its `radius_mm` on the errors of the last `validate`."""
        copy = ScanLandmarker.from_config(self.model.get_config())
        copy.set_weights(self.model.get_weights())
        copy.calibration.assign(calibrate(self.features, self.errors))
        return copy
