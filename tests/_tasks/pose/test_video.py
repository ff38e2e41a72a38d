"""`predict` on video, with a stand-in model that reads each frame's number from its pixels."""

import numpy as np
import pytest
import sleap_io

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._tasks.pose.video import spool
from keras_landmarks._workflows import predict as workflow
from keras_landmarks.io import Video
from keras_landmarks.io.poses import tracks
from tests.footage import cut_in_frames, number_of, numbered_frame, write_clip
from tests.tasks import POSE
from tests.tiny_runs import FIRST_RELEASE

COUNT, EMPTY = 60, (0, 17, 59)


class NumberReader:
    """Its first animal lies at (number + 0.5, 20.5), and a weaker one at (10.5, 300.5)."""

    is_thread_safe = True

    def __init__(self):
        self.inputs = {"images": ((None, None, None, 3), np.dtype(np.uint8))}
        self.metadata = {"keypoint_names": ["=nose", "tail"], "count": 1}
        self.seen, self.dies_at = [], None

    def __call__(self, inputs):
        numbers = np.array([number_of(frame) for frame in inputs["images"]])
        if self.dies_at in numbers:
            raise KeyboardInterrupt
        self.seen += numbers.tolist()
        keypoints = np.zeros((len(numbers), 100, 2, 3), np.float32)
        keypoints[:, :2] = [[[0.5, 20.5, 0.9], [0.5, 40.5, 0.2]], [[10.5, 300.5, 0.9]] * 2]
        keypoints[:, 0, :, 0] += numbers[:, None]
        scores = np.tile(np.float32([0.9, 0.4] + [0] * 98), (len(numbers), 1))
        found = {"keypoints": keypoints, "scores": scores, "classes": 0 * scores}
        counts = 2 * ~np.isin(numbers, EMPTY)
        return found | {"boxes": np.zeros((*scores.shape, 4)), "num_detections": counts}


@pytest.fixture
def model(monkeypatch):
    model = NumberReader()
    monkeypatch.setattr(workflow, "open_predictor", lambda _: (POSE, model))
    return model


@pytest.fixture
def clip(tmp_path):
    times = np.cumsum(np.random.default_rng(0).choice([1, 9], COUNT))
    return write_clip(tmp_path / "day 1.mp4", [*map(numbered_frame, range(COUNT))], times=times)


def predict(clip, folder="out", **options):
    return keras_landmarks.predict(
        FIRST_RELEASE / "pixels/run", clip, clip.parent / folder, **options
    )


def numbers_in(table, headings=3):
    return np.genfromtxt(table, delimiter=",", skip_header=headings)


def test_row_n_is_frame_n_and_both_files_hold_pixel_centres(model, clip, monkeypatch):
    monkeypatch.setattr(tracks, "_BLOCK_POINTS", 14)
    project, table = predict(clip)
    expected = np.array([[n, n, 20, 0.9, n, 40, 0.2] for n in range(COUNT)])
    expected[EMPTY, 1:] = np.nan
    np.testing.assert_array_equal(numbers_in(table), expected)
    assert table.read_text().splitlines()[1] == "bodyparts" + ",'=nose" * 3 + ",tail" * 3
    labels = sleap_io.load_slp(str(project))
    np.testing.assert_allclose(
        labels.numpy(return_confidence=True).reshape(COUNT, 6), expected[:, 1:]
    )
    assert tuple(labels.video.shape[:3]) == (COUNT, 48, 64)
    assert labels.video.filename == "../day 1.mp4"
    assert "an animal goes missing" in (table.parent / "report.html").read_text()


@pytest.mark.parametrize(("count", "individuals"), [(0, 2), (3, 3)])
def test_the_count_of_the_command_overrides_the_models(model, clip, count, individuals):
    _, table = predict(clip, count=count)
    assert table.read_text().splitlines()[1].endswith(f"animal_{individuals}")
    np.testing.assert_array_equal(numbers_in(table, 4)[5, [1, 7, 8]], [5, 10, 300])


def test_tracks_share_columns_only_past_the_limit(model, clip, monkeypatch):
    monkeypatch.setattr(tracks, "MAX_CSV_TRACKS", 3)
    monkeypatch.setattr("keras_landmarks._tracking.identities.PATIENCE", 1)
    with pytest.warns(UserWarning, match="would need columns for 4 tracks"):
        project, table = predict(clip, count=0)
    assert numbers_in(table, 4).shape == (COUNT, 13)
    assert len(sleap_io.load_slp(str(project)).tracks) == 4


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_stopped_run_goes_on_and_ends_with_the_same_table(model, clip, is_killed, monkeypatch):
    whole = predict(clip, "whole")[1].read_text()
    model.dies_at = 33
    monkeypatch.setattr(spool, "SAVE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        predict(clip)
    if is_killed:  # A kill can leave half a row.
        (rows,) = (clip.parent / "out").glob(".unfinished*/poses.bin")
        rows.write_bytes(rows.read_bytes() + bytes(range(45)))
    model.dies_at, model.seen = None, []
    assert predict(clip)[1].read_text() == whole
    assert sorted(model.seen) == list(range(32, COUNT))
    assert not list((clip.parent / "out").glob(".unfinished*"))


def test_a_cut_video_gives_its_first_frames_and_fails_each_time(model, clip):
    cut_in_frames(clip, 0.6)
    for _ in range(2):
        with pytest.raises(InputError, match="cut short") as raised:
            predict(clip, draw=True)
        rows = numbers_in(clip.parent / "out" / "day 1.csv")
        assert len(rows) > 28 and f"at frame {len(rows)}." in str(raised.value)
    np.testing.assert_array_equal(rows[18:, 1], rows[18:, 0])


def test_the_drawn_video_can_be_asked_for_later_and_is_not_an_input(model, clip):
    predict(clip, ".")
    *_, drawn = predict(clip, ".", draw=True)
    frames = Video(drawn)
    assert (
        len(frames) == COUNT and frames.read(30)[20, 30].max() > 100 > frames.read(17)[20, 17].max()
    )
    assert POSE.find_inputs(clip.parent) == [clip]


def test_a_video_without_animals_gives_an_empty_row_for_each_frame(model, tmp_path):
    project, table = predict(write_clip(tmp_path / "a.mp4", [numbered_frame(0)] * 3), count=0)
    assert table.read_text().splitlines()[3:] == [f"{frame},,,,,," for frame in range(3)]
    assert len(sleap_io.load_slp(str(project))) == 0
