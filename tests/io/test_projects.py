"""DeepLabCut and SLEAP projects, as they lie on users' disks."""

import re
import shutil
import sys

import numpy as np
import pytest
import sleap_io
from PIL import Image

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks.io import read_deeplabcut, read_sleap
from tests.footage import scenes, sleap_labels, write_clip, write_deeplabcut, write_sleap
from tests.pose_data import NAMES


def keypoints_of(labels):
    return np.array([image.keypoints for image in labels.images])


def edit(table, change):
    table.write_text(change(table.read_text()), newline="")


@pytest.mark.parametrize("animals", [1, 2])
def test_deeplabcuts_integers_are_pixel_centres(tmp_path, animals):
    write_deeplabcut(tmp_path, animals=animals)
    labels = read_deeplabcut(tmp_path / "config.yaml")
    np.testing.assert_allclose(keypoints_of(labels), scenes(4, animals)[1])
    assert (labels.skeleton.keypoint_names, labels.skeleton.edges) == (NAMES, [[0, 1], [0, 2]])
    assert keras_landmarks.check(tmp_path) == []


@pytest.mark.parametrize(
    "change",
    [
        lambda text: re.sub(r"(\d)\.(\d)", r"\1,\2", text.replace(",", ";")),
        lambda text: "\ufeffMy labels\r\n\r\n" + text.replace(",", "\t").replace("\n", "\r\n\r\n"),
        str.upper,
    ],
)
def test_a_table_from_a_spreadsheet_gives_the_clean_ones_labels(tmp_path, change):
    edit(write_deeplabcut(tmp_path, animals=2), change)
    np.testing.assert_allclose(keypoints_of(read_deeplabcut(tmp_path)), scenes(4, 2)[1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-14], "line 7: the row has"),
        (lambda text: text.replace("coords", "axes"), "lacks DeepLabCut's heading rows"),
        (lambda text: re.sub(r"(png),[\d.]+", r"\1,", text), "line 4: expected a coordinate"),
        (lambda text: text.replace("left_eye", "tail"), "repeats one"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, change, message):
    edit(write_deeplabcut(tmp_path), change)
    with pytest.raises(InputError, match=message):
        read_deeplabcut(tmp_path)


def test_unlabelled_frames_and_the_scenes_points_are_not_taken_for_animals(tmp_path):
    table = write_deeplabcut(tmp_path, animals=2)
    edit(table, lambda text: re.sub(r"(001.png).*", r"\1" + "," * 12, text).replace("m1", "single"))
    labels = read_deeplabcut(tmp_path)
    np.testing.assert_allclose(keypoints_of(labels), scenes(4, 2)[1][[0, 2, 3], :1])
    assert "img001.png has no point" in str(labels.warnings) and "no animal" in str(labels.warnings)


def test_missing_images_and_labels_that_are_only_pickled_are_named(tmp_path):
    table = write_deeplabcut(tmp_path)
    table.with_name("img002.png").unlink()
    (finding,) = keras_landmarks.check(tmp_path)
    assert finding.severity == "error" and "img002.png is missing" in finding.message
    table.rename(table.with_suffix(".h5"))
    assert "only as .h5" in keras_landmarks.check(tmp_path)[0].message


@pytest.mark.parametrize(
    ("stated", "now"),
    [
        ("clip.mp4", "clip.mp4"),
        (r"D:\lab\day 1\CLIP.MP4", "videos/clip.mp4"),
        ("/gone/day 1/clip.mp4", "day 1/clip.mp4"),
        ("http://127.0.0.1:1/clip.mp4", "clip.mp4"),
    ],
)
def test_a_moved_video_is_found_beside_the_project(tmp_path, stated, now):
    project = write_sleap(tmp_path, stated=stated)
    (tmp_path / now).parent.mkdir(exist_ok=True)
    (tmp_path / "clip.mp4").rename(tmp_path / now)
    labels, (frames, keypoints) = read_sleap(project), scenes(4, 2)
    np.testing.assert_allclose(keypoints_of(labels), keypoints)
    assert labels.skeleton.flip == [0, 2, 1]
    differences = [np.abs(labels.images[2].read() - frame.astype(int)).mean() for frame in frames]
    assert np.argmin(differences) == 2


def test_a_missing_short_or_doubtful_video_is_named_before_training(tmp_path):
    project = write_sleap(tmp_path, stated="/gone/clip.mp4")
    clip = write_clip(tmp_path / "clip.mp4", scenes(2, 2)[0])
    assert "clip.mp4, which has 2 frames" in keras_landmarks.check(project)[0].message
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(clip, tmp_path / name)
    clip.unlink()
    assert "which may be" in keras_landmarks.check(project)[0].message
    for name in "ab":
        shutil.rmtree(tmp_path / name)
    with pytest.raises(InputError, match=r"/gone/clip\.mp4, which is missing"):
        keras_landmarks.train(tmp_path, tmp_path / "run")


def test_two_videos_of_one_name_are_not_taken_for_one(tmp_path):
    project, poses = write_sleap(tmp_path), scenes(4, 2)[1]
    labels, other = (sleap_labels(f"/gone/{day}/clip.mp4", poses) for day in "ab")
    labels.extend(other.labeled_frames)
    labels.save(str(project), verbose=False)
    with pytest.raises(InputError, match="can only be one of them"):
        read_sleap(project)


def test_peoples_labels_win_over_predictions(tmp_path):
    project, poses = write_sleap(tmp_path), scenes(4, 2)[1]
    labels = sleap_labels("clip.mp4", poses, sleap_io.PredictedInstance)
    labels.save(str(project), verbose=False)
    assert "only a model's predictions" in read_sleap(project).warnings[0]
    first = labels[1].instances[0]
    corrected = sleap_io.Instance.from_numpy(
        first.numpy() + 1, first.skeleton, from_predicted=first
    )
    labels[1].instances.append(corrected)
    labels.save(str(project), verbose=False)
    (image,) = read_sleap(project).images
    np.testing.assert_allclose(image.keypoints[~image.crowd], poses[1, :1] + 1)
    assert image.crowd.tolist() == [False, True]


@pytest.mark.parametrize("embed", [False, True])
def test_frames_may_be_image_files_or_lie_in_the_project(tmp_path, embed):
    frames, poses = scenes(3, 1)
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for file, pixels in zip(files, frames, strict=True):
        Image.fromarray(pixels).save(file)
    labels = sleap_labels(sleap_io.Video.from_filename(list(map(str, files))), poses)
    labels.save(str(tmp_path / "a.pkg.slp"), embed=embed, verbose=False)
    for file in files * embed:
        file.unlink()
    np.testing.assert_array_equal(
        [x.read() for x in read_sleap(tmp_path / "a.pkg.slp").images], frames
    )
    assert keras_landmarks.check(tmp_path) == []


def test_a_cut_file_and_a_missing_extra_get_one_message(tmp_path, monkeypatch):
    project = write_sleap(tmp_path)
    project.write_bytes(project.read_bytes()[:3000])
    with pytest.raises(InputError, match="is not a SLEAP file, or is cut short"):
        read_sleap(project)
    monkeypatch.setitem(sys.modules, "sleap_io", None)
    with pytest.raises(InputError, match=r"needs sleap-io. .*keras-landmarks\[video\]"):
        read_sleap(project)


def test_the_real_projects_agree_with_sleap_io(shared_data):
    theirs = sleap_io.load_dlc_project(shared_data / "open_field")
    ours = read_deeplabcut(shared_data / "open_field")
    order = [*map(theirs.skeleton.node_names.index, ours.skeleton.keypoint_names)]
    np.testing.assert_allclose(keypoints_of(ours) - 0.5, [x.numpy()[:, order] for x in theirs])
    theirs = sleap_io.load_slp(str(shared_data / "tracks/mice/proofread.slp"))
    image = read_sleap(shared_data / "tracks/mice/proofread.slp").images[60]
    assert np.abs(image.read() - theirs.video[image.frame].astype(int)).mean() < 0.6


def test_a_projects_folders_of_labels_are_data_too(tmp_path):
    video = write_deeplabcut(tmp_path).parent
    for folder in (video, video.parent):
        assert keras_landmarks.check(folder, task="pose") == []
        assert read_deeplabcut(folder).skeleton.edges == [[0, 1], [0, 2]]
