"""With stand-in models that hold nothing but their error."""

import zipfile
from types import SimpleNamespace

import pytest

from keras_landmarks._training.best_model import BestModel
from keras_landmarks._training.checkpoint import Position, write_checkpoint
from keras_landmarks._training.run_folder import RunFolder


def save(file, error):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("error", str(error))


def error_of(file):
    with zipfile.ZipFile(file) as archive:
        return float(archive.read("error"))


def errors_kept(run, stored_score, errors):
    """What the run's model is after each validation."""
    plan = SimpleNamespace(monitor="error", higher_is_better=False)
    plan.deliver = lambda: SimpleNamespace(compiled=False, save=lambda file: save(file, error))
    best, kept = BestModel(plan, run, lambda file: {"error": error_of(file)}), []
    best.take_over(stored_score)
    for error in errors:
        best.offer({"error": error})
        kept.append(error_of(run.model))
    return kept


@pytest.mark.parametrize("checkpoint", ["removed", "older than the model", "current", "cut model"])
def test_a_resumed_run_replaces_its_model_only_with_a_better_one(checkpoint, tmp_path):
    run, error = RunFolder(tmp_path), 8 if checkpoint == "older than the model" else 2
    save(run.model, error)
    if checkpoint != "removed":
        write_checkpoint(run.checkpoint, Position([]), {}, run.model.read_bytes())
    if checkpoint == "cut model":
        run.model.write_bytes(run.model.read_bytes()[:50])
    elif error != 2:
        save(run.model, 2)
    stored_score = None if checkpoint == "removed" else -error
    assert errors_kept(run, stored_score, [9, 3, float("nan"), 1, 1.5]) == [2, 2, 2, 1, 1]
