"""What the searches of a scan and of a photograph share: the loop over a batch, and the radius."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_landmarks._backend import Tensor, scans
from keras_landmarks._geometry.anatomy import ShapeModel
from keras_landmarks._geometry.tensor_affines import floats, length
from keras_landmarks.layers._base import Float32Layer
from keras_landmarks.models._config import saved_arguments
from keras_landmarks.models.vote_landmarker import VoteLandmarker

#: A point of at least this score is trusted fully. Below it, it is pulled towards the mean shape.
TRUSTED_SCORE = 0.3
#: The least score of a found point, after weighting by its agreement with the mean shape.
MIN_SCORE = 0.05


class ShapeSearch(Float32Layer):
    """The radius is a weighted sum of error features.

    They are a constant, the point's own uncertainty, and two means over its specimen. An anatomy
    with `shape_modes` adds the point's residual from them, and a factor for each landmark.
    """

    anatomy_type: ClassVar[type[ShapeModel]]
    #: The outputs that are points, and the name of the radius.
    point_keys: ClassVar[tuple[str, ...]]
    radius_key: ClassVar[str]
    #: With all five features, calibration leaves each at least this share of the radius.
    least_shares: ClassVar[tuple[float, ...]]

    def __init__(
        self, coarse: VoteLandmarker, fine: VoteLandmarker, anatomy: Any, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.coarse = coarse
        self.fine = fine
        self.anatomy = anatomy
        count = 5 if anatomy.shape_modes else 4
        self.calibration = self.add_weight((count,), "zeros", trainable=False, name="calibration")
        self.calibration.assign(np.eye(count)[1])
        if anatomy.shape_modes:
            each = (len(anatomy.names),)
            self.landmark_factors = self.add_weight(each, "ones", trainable=False, name="factors")
        # The input's values decide the sizes of the working copies, which XLA cannot compile.
        self.supports_jit = False
        self.built = True

    def get_config(self) -> dict[str, Any]:
        stages = {"coarse": self.coarse, "fine": self.fine}
        config = {key: keras.saving.serialize_keras_object(x) for key, x in stages.items()}
        return {"name": self.name, **config, "anatomy": dataclasses.asdict(self.anatomy)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "ShapeSearch":
        arguments = saved_arguments(config)
        arguments["anatomy"] = cls.anatomy_type(**config["anatomy"])
        return cls(**arguments)

    def _with_radius(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        radius = ops.sum(outputs.pop("error_features") * floats(self.calibration), 2)
        if self.anatomy.shape_modes:
            radius = radius * floats(self.landmark_factors)
        return outputs | {self.radius_key: radius}

    def _search_each(self, search: Callable, batch: int | Tensor) -> dict[str, Tensor]:
        """Stacks the outputs of `search(index)`, which the loop carries as one tensor."""
        columns = dict.fromkeys(self.point_keys, self.anatomy.rank)
        columns |= {"scores": 1, "spread": 1, "found": 1}
        columns["error_features"] = self.calibration.shape[0]

        def row(index: Tensor) -> Tensor:
            found = search(index)
            parts = [ops.reshape(found[key], [-1, width]) for key, width in columns.items()]
            return ops.concatenate(parts, 1)

        rows = scans.map_rows(row, batch, [len(self.anatomy.names), sum(columns.values())])
        ends = itertools.accumulate(columns.values())
        outputs = {
            key: rows[:, :, end - width : end] if width > 1 else rows[:, :, end - 1]
            for (key, width), end in zip(columns.items(), ends, strict=True)
        }
        return outputs | {"found": outputs["found"] > 0}

    def _output_specs(self, batch: int | None) -> dict[str, keras.KerasTensor]:
        each = (batch, len(self.anatomy.names))
        specs = {key: keras.KerasTensor((*each, self.anatomy.rank)) for key in self.point_keys}
        specs |= {key: keras.KerasTensor(each) for key in ("scores", "spread", self.radius_key)}
        return specs | {"found": keras.KerasTensor(each, "bool")}

    def _error_features(
        self, uncertainty: Tensor, averaged: list[Tensor], in_view: Tensor, shape: Tensor
    ) -> Tensor:
        """(K, features). `shape` (K, D) is the points, mapped onto the mean shape."""
        shares = (in_view + 1e-6) / ops.sum(in_view + 1e-6)
        ones = ops.ones_like(uncertainty)
        features = [ones, uncertainty, *(ones * ops.sum(shares * values) for values in averaged)]
        if self.anatomy.shape_modes:
            modes = np.array(self.anatomy.shape_modes, "float32")
            deviations = ops.reshape(shape - floats(self.anatomy.shape), [-1])
            explained = ops.sum(floats(modes) * ops.sum(floats(modes) * deviations, 1)[:, None], 0)
            # The division leaves each coordinate out of its own prediction.
            residuals = (deviations - explained) / floats(1 - np.square(modes).sum(0))
            features.append(length(ops.reshape(residuals, [-1, self.anatomy.rank])))
        return ops.stack(features, 1)
