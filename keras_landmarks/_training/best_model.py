"""Maintains `model.keras`: replaces it only with a better model, and repairs it if damaged."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from keras_landmarks._files import scratch_in, written_whole
from keras_landmarks._progress import note
from keras_landmarks._tasks.task import TrainingPlan
from keras_landmarks._training.checkpoint import read_model
from keras_landmarks._training.run_folder import RunFolder, is_whole

if TYPE_CHECKING:
    import keras


class BestModel:
    def __init__(
        self, plan: TrainingPlan, run: RunFolder, score_file: Callable[[Path], dict[str, float]]
    ) -> None:
        self.plan, self.run, self.score_file = plan, run, score_file
        #: The file's bytes, of which each checkpoint keeps a copy.
        self.content = b""
        #: Its validation score, signed so that higher is better, or None if that is unknown.
        self.score: float | None = None
        self._stored_file_score: float | None = None

    def take_over(self, stored_score: float | None) -> None:
        """Adopts a resumed run's model. `stored_score` holds only for the checkpoint's copy."""
        if repair_model(self.run):
            self.content = self.run.model.read_bytes()
            if self.content == read_model(self.run.checkpoint):
                self.score = stored_score

    def offer(self, scores: dict[str, float], handicap: float = 0.0) -> None:
        """Saves the plan's current weights, which gave `scores`, unless they are worse.

        Their score counts as worse than it is by the share `handicap`.
        """
        score = self._signed(scores)
        score -= handicap * abs(score)
        if self.score is not None and not score >= self.score:
            return
        model = _without_optimizer(self.plan.deliver())
        if self.content and self.score is None and self._loses_to_stored(model):
            return
        with written_whole(self.run.model) as temporary:
            model.save(temporary)
            content = temporary.read_bytes()
        self.content, self.score = content, score

    def _loses_to_stored(self, model: keras.Model) -> bool:
        """Scores both models as saved files, because `validate` sees only the training weights."""
        if self._stored_file_score is None:
            self._stored_file_score = self._signed(self.score_file(self.run.model))
        with scratch_in(self.run.path) as scratch:
            candidate = scratch / self.run.model.name
            model.save(candidate)
            return not self._signed(self.score_file(candidate)) >= self._stored_file_score

    def _signed(self, scores: dict[str, float]) -> float:
        return scores[self.plan.monitor] * (1 if self.plan.higher_is_better else -1)


def repair_model(run: RunFolder) -> bool:
    """Restores a damaged or missing model from the checkpoint. Returns whether there is a model."""
    if is_whole(run.model):
        return True
    if content := read_model(run.checkpoint):
        with written_whole(run.model) as temporary:
            temporary.write_bytes(content)
        note(f"{run.model} was damaged or missing, and is restored from the checkpoint.")
    return bool(content)


def _without_optimizer(model: keras.Model) -> keras.Model:
    if not model.compiled:
        return model
    plain = type(model).from_config(model.get_config())
    plain.set_weights(model.get_weights())
    return plain
