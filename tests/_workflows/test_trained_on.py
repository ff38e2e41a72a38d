"""What `evaluate` leaves out. The trained model's own record is tested with its run."""

import shutil

import pytest
import SimpleITK as sitk

from keras_landmarks import InputError
from keras_landmarks._tasks.examples import Example
from keras_landmarks._tasks.registry import TASKS
from keras_landmarks._training.checkpoint import read_position
from keras_landmarks._workflows.trained_on import fingerprints, trained_on, unseen
from tests.tiny_runs import FIRST_RELEASE, write_squares

EXAMPLES = {"landmarks": "*.nii.gz", "pixels": "images/*.tif", "pose": "images/train/*.png"}


class Named(Example):
    def read(self):
        raise AssertionError("A fingerprint needs only the file.")


def scored(model, name, data):
    task, sources = TASKS[name], sorted(data.glob(EXAMPLES[name]))
    trained = trained_on(model, {}, task, task.data_settings(data, {}))
    examples = [Named(source) for source in sources]
    return [example.source.name for example in unseen(task, trained, examples)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_run_of_the_first_release_is_scored_on_what_it_held_back(name, tmp_path):
    copy = shutil.copytree(FIRST_RELEASE / name, tmp_path / "copy")
    held = sorted(read_position(copy / "run" / "checkpoint.npz").split[1])
    assert scored(copy / "run", name, copy / name) == held
    moved = (copy / name).rename(tmp_path / "moved")
    assert scored(copy / "run" / "model.keras", name, moved) == held


def test_other_images_of_the_same_names_are_all_scored(tmp_path):
    write_squares(tmp_path, square=11)
    assert len(scored(FIRST_RELEASE / "pixels" / "run", "pixels", tmp_path)) == 5


def test_without_its_checkpoint_such_a_run_may_have_learnt_from_all(tmp_path):
    copy = shutil.copytree(FIRST_RELEASE / "pixels", tmp_path / "copy")
    (copy / "run" / "checkpoint.npz").unlink()
    with pytest.raises(InputError, match="--include-trained"):
        scored(copy / "run", "pixels", copy / "pixels")
    moved = (copy / "pixels").rename(tmp_path / "moved")
    with pytest.warns(UserWarning, match="cannot be left out"):
        assert len(scored(copy / "run", "pixels", moved)) == 5


def test_a_scan_of_two_files_is_known_after_renaming(tmp_path):
    scans = sorted((FIRST_RELEASE / "landmarks" / "landmarks").glob("*.nii.gz"))
    paths = [tmp_path / name for name in ("a.mhd", "renamed.mhd", "other.mhd")]
    for scan, path in zip([scans[0], scans[0], scans[1]], paths, strict=True):
        sitk.WriteImage(sitk.ReadImage(scan), path)
    first, renamed, other = fingerprints(TASKS["landmarks"], paths)
    assert first == renamed != other
