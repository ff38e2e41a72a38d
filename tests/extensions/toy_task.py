"""A task from outside the package: the brightness of an image, labelled in a text file."""

import json
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.findings import Finding, Table
from keras_landmarks._tasks.inputs.images import ImageFiles
from keras_landmarks._tasks.inputs.kind import InputKinds
from keras_landmarks._tasks.recipe import LABEL_COMMANDS, DataSettings, Recipe, flag
from keras_landmarks._tasks.task import Evaluation, Task, TrainingPlan
from keras_landmarks.io.images.read import read_rgb


class BrightnessData(DataSettings):
    label_scale: float | None = flag("Toy: what the labels are divided by.", *LABEL_COMMANDS)


class BrightnessRecipe(Recipe):
    data: BrightnessData


@dataclass(frozen=True, eq=False)
class LitImage(Example):
    brightness: float

    @property
    def group(self):
        return self.source.stem.partition("_")[0]

    def read(self):
        return read_rgb(self.source)


@keras.saving.register_keras_serializable("toy")
class Meter(keras.Model):
    def __init__(self, metadata=None, **_):
        images = keras.Input((None, None, 3), dtype="uint8", name="images")
        mean = keras.layers.GlobalAveragePooling2D()(keras.layers.Rescaling(1 / 255)(images))
        super().__init__(images, keras.layers.Dense(1)(mean))
        vars(self)["text"] = json.dumps(metadata or {})

    @property
    def metadata(self):
        return json.loads(self.text)

    @metadata.setter
    def metadata(self, metadata):
        vars(self)["text"] = json.dumps(dict(metadata))

    def get_config(self):
        return {"metadata": self.metadata}

    @classmethod
    def from_config(cls, config):
        return cls(**config)


def mean_error(measure, examples):
    return {"error": float(np.mean([abs(measure(x.read()) - x.brightness) for x in examples]))}


def measured(predictor, pixels):
    (result,) = predictor({"images": pixels[None]}).values()
    return result.item()


class BrightnessTask(Task):
    """Its model has a lone output, by which alone it would be taken for a pixel model."""

    name = "brightness"
    recipe_type = BrightnessRecipe
    inputs = InputKinds([ImageFiles()])
    expected_data = "images, each beside a .lux file"

    def recognises(self, path):
        return any(path.glob("*.lux"))

    def check(self, data):
        unlabelled = [x for x in self.find_inputs(data.path) if not x.with_suffix(".lux").exists()]
        return [Finding("error", image, "has no .lux file.") for image in unlabelled]

    def training_examples(self, data, start):
        return [
            LitImage(x, float(x.with_suffix(".lux").read_text()) / (data.label_scale or 1))
            for x in self.find_inputs(data.path)
        ]

    evaluation_examples = training_examples

    def plan(self, recipe, split, start):
        model = Meter()
        pairs = np.array([x.read() for x in split.trained]), [x.brightness for x in split.trained]
        batch = tf.data.Dataset.from_tensors(pairs)
        return TrainingPlan(
            recipe=recipe,
            model=model,
            rebuild=Meter,
            batches=lambda training, first: batch.repeat(),
            validate=lambda: mean_error(lambda x: model(x[None])[0, 0], split.sample.chosen()),
            monitor="error",
            higher_is_better=False,
            deliver=lambda: model,
            loss="mse",
        )

    def score(self, trials, data):
        errors = [mean_error(partial(measured, model), own)["error"] for model, own in trials]
        counts = [len(own) for _, own in trials]
        error = float(np.average(errors, weights=counts))
        return Evaluation({"error": error, "images": sum(counts)})

    def result_names(self, stem):
        return [f"{stem}.lux"]

    def predict(self, predictor, source, folder, data):
        brightness = measured(predictor, read_rgb(source))
        (folder / f"{source.stem}.lux").write_text(str(brightness))
        return [Table("Brightness", ["image", "value"], [[source.name, brightness]])]
