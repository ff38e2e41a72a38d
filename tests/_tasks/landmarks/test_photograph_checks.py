"""What `check` says of photographs and TPS files, and the recipe that comes from them."""

import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._geometry.affines import mm_to_index
from keras_landmarks._tasks.landmarks.photographs.derive import derive
from keras_landmarks._tasks.landmarks.photographs.examples import load_labelled, tps_frame
from keras_landmarks._tasks.landmarks.recipe import LandmarksData, LandmarksRecipe
from keras_landmarks.io import read_rgb, read_tps, write_tps
from tests.drawn_specimens import write_specimens


@pytest.fixture
def folder(tmp_path):
    write_specimens(tmp_path, range(8))
    return tmp_path


def messages(folder, **flags):
    return [str(finding) for finding in keras_landmarks.check(folder, **flags)]


def change(folder, how, which=slice(None)):
    records = read_tps(folder / "all.tps")
    records[which] = [replace(x, landmarks=how(x.landmarks)) for x in records[which]]
    write_tps(folder / "all.tps", records)


def test_one_file_for_each_specimen_is_as_good_as_one_for_all(folder):
    assert messages(folder) == messages(folder / "all.tps") == []
    together = load_labelled(LandmarksData(path=folder), {})
    for record in read_tps(folder / "all.tps"):
        write_tps(folder / record.image.replace(".png", ".TPS"), [replace(record, image="")])
    assert len(load_labelled(LandmarksData(path=folder), {})) == 8
    (folder / "all.tps").unlink()
    apart = load_labelled(LandmarksData(path=folder), {})
    np.testing.assert_equal(*([(x.source, x.points) for x in own] for own in (together, apart)))


def test_a_table_named_like_the_folder_is_not_taken_for_the_points_of_a_scan(tmp_path):
    write_specimens(tmp_path / "wings", range(8))
    keras_landmarks.table(tmp_path / "wings", tmp_path / "wings.csv")
    assert messages(tmp_path / "wings") == []


def test_records_without_their_photographs_get_one_message(folder):
    for seed in (2, 3):
        (folder / f"fish{seed}.png").unlink()
    (message,) = messages(folder)
    assert "record 3 names the photograph fish2.png" in message and "1 more" in message
    with pytest.raises(InputError, match=r"fish2\.png"):
        keras_landmarks.train(folder, folder / "run")


@pytest.mark.parametrize(
    ("how", "which", "expected"),
    [
        (lambda x: x * (1, -1) + (0, 120), slice(None), "error.*y counted down"),
        (lambda x: x * 2, slice(1), r"error.*fish0\.png.*resized or cropped"),
        (lambda x: x * 0.01, slice(1), "error.*multiplied by a scale"),
        (lambda x: x[[3, 1, 2, 0, 4, 5]], slice(1), r"fish0\.png: labels look swapped"),
        (lambda x: x[::-1].mean(0) * 2 - x, slice(1), r"warning.*fish0\.png.*unlike the other"),
    ],
)
def test_points_that_do_not_fit_their_photographs_are_named(folder, how, which, expected):
    change(folder, how, which)
    assert re.search(expected, "\n".join(messages(folder)))


@pytest.mark.parametrize("tag", range(2, 9))
def test_tps_points_may_refer_to_either_frame_of_a_turned_photograph(tmp_path, tag):
    stored, exif = np.zeros((30, 50, 3), "uint8"), Image.Exif()
    stored[4, 10], exif[274] = 255, tag
    Image.fromarray(stored).save(path := tmp_path / "a.png", exif=exif)
    spot = np.argwhere(read_rgb(path)[..., 0])
    np.testing.assert_allclose(mm_to_index([[10.5, 25.5]], tps_frame(path, "stored")), spot)
    upright = spot[:, ::-1] * (1, -1) + (0.5, len(read_rgb(path)) - 0.5)
    np.testing.assert_allclose(mm_to_index(upright, tps_frame(path, "upright")), spot)
    (tmp_path / "a.tps").write_text("LM=1\n10.5 25.5")
    (message,) = messages(tmp_path)
    assert message.startswith("error") and "--exif upright" in message
    assert messages(tmp_path, exif="stored") == []


def derived(folder, kept=slice(None), **tables):
    cases = load_labelled(LandmarksData(path=folder), {})
    cases = [replace(x, names=x.names[kept], points=x.points[kept]) for x in cases]
    return derive(LandmarksRecipe(task="landmarks", data={"path": folder}, **tables), cases, None)


def test_specimens_that_face_either_way_give_the_same_mean_shape(folder):
    _, plain = derived(folder)
    text = (folder / "all.tps").read_text()
    write_specimens(folder, range(8, 11), mirrored=True, size=(240, 320))
    (folder / "first.tps").write_text(text)
    assert messages(folder) == []
    _, mixed = derived(folder)
    assert plain.pose == mixed.pose == "aligned"
    np.testing.assert_allclose(mixed.shape, plain.shape, atol=1.5)
    np.testing.assert_allclose(mixed.frame_sizes, plain.frame_sizes, rtol=0.05)


@pytest.mark.parametrize(("kept", "pose"), [(slice(1), "any"), (slice(2), "axis")])
def test_few_landmarks_settle_less_of_the_pose(folder, kept, pose):
    recipe, anatomy = derived(folder, kept)
    assert recipe.specimen.pose == anatomy.pose == pose
    assert np.isfinite([*anatomy.frame_sizes, *anatomy.shape.flat, anatomy.fine_spacing]).all()


def test_a_key_for_scans_is_refused(folder):
    with pytest.raises(InputError, match=r"fine\.spacing_mm is only for scans"):
        derived(folder, fine={"spacing_mm": 1})
