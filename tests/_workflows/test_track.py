import numpy as np
import pytest
import sleap_io

import keras_landmarks
from keras_landmarks import InputError
from keras_landmarks._tracking.identities import assign_identities
from keras_landmarks.io import read_sleap
from tests.footage import sleap_labels, write_sleap
from tests.phantom_run import run_cli

BODY = np.array([[-10, 0], [8, -6], [8, 6]])


def moving(starts, velocities, frames=41, body=BODY):
    """(frames, animals, K, 2). All the animals lie alike, so only their motion tells them apart."""
    return (np.array(starts) + np.arange(frames)[:, None, None] * velocities)[
        :, :, None
    ] + 1.0 * body


def identities_of(truth, count=None):
    """For each animal, the set of tracks that it is given."""
    present = np.random.default_rng(0).permutation(np.argwhere(np.isfinite(truth).any(axis=(2, 3))))
    frames, animals = present[np.argsort(present[:, 0], kind="stable")].T
    keypoints = np.insert(truth[frames, animals], 2, 1, axis=2)
    found = assign_identities(frames, keypoints, np.ones(len(frames)), count).numbers
    return [set(found[animals == animal].tolist()) for animal in range(truth.shape[1])]


def is_one_to_one(identities):
    return sorted(map(sorted, identities)) == [[number] for number in range(len(identities))]


@pytest.mark.parametrize("count", [None, 2])
@pytest.mark.parametrize("body", [BODY, BODY[:1]], ids=["poses", "points"])
@pytest.mark.parametrize("hidden", [slice(0), slice(5, 15), slice(15, 25)])
@pytest.mark.parametrize("velocity", [(-5, 0), (0, 5), (8, 3)])
def test_animals_keep_their_identities_through_a_crossing_and_a_gap(velocity, hidden, body, count):
    velocities = np.array([(5, 0), velocity])
    truth = moving(200 - 20.3 * velocities, velocities, body=body)
    truth[hidden, 1] = np.nan
    assert is_one_to_one(identities_of(truth, count))


def test_a_newcomer_is_a_new_animal_unless_the_animals_are_counted():
    truth = moving([(50, 50), (50, 400), (400, 400)], np.ones((3, 2)))
    truth[20:, 1], truth[:25, 2] = np.nan, np.nan
    assert is_one_to_one(identities_of(truth))
    stays, left, came = identities_of(truth, 2)
    assert left == came != stays


def test_a_lone_animal_that_jumps_keeps_its_track():
    truth = moving([(50, 50)], np.ones((1, 2)))
    truth[20:] += 45
    assert identities_of(truth) == [{0}]


@pytest.mark.parametrize(
    "name", ["mice/proofread", "three_flies/three_flies", "ten_zfish/ten_zfish"]
)
def test_real_animals_are_never_switched(shared_data, name):
    truth = sleap_io.load_slp(str(shared_data / "tracks" / f"{name}.slp"), False).numpy()
    assert is_one_to_one(identities_of(truth)) and is_one_to_one(
        identities_of(truth, truth.shape[1])
    )


@pytest.fixture
def poses(tmp_path):
    truth = moving([(20, 100), (220, 100), (90, 300)], np.array([(5, 0), (-5, 0), (0, 0)]))
    truth[:30, 2], truth[7, 0, 1] = np.nan, np.nan
    labels = sleap_labels("=gone.mp4", truth, sleap_io.PredictedInstance)
    for frame in labels:
        for pose, score in zip(frame, (0.9, 0.8, 0.3), strict=False):
            pose.score, pose.points["score"] = score, 0.7
        frame.instances = frame.instances[:: 1 - 2 * (frame.frame_idx % 2)]
    labels.save(str(tmp_path / "poses.slp"), verbose=False)
    return tmp_path / "poses.slp", truth - 0.5


def test_track_needs_no_video_and_keeps_poses_beyond_the_count(poses, tmp_path):
    source, truth = poses
    run_cli("track", source, "--output", tmp_path / "tracked.slp", "--count", "2")
    tracked = sleap_io.load_slp(str(tmp_path / "tracked.slp"))
    np.testing.assert_array_equal(tracked.numpy(), truth[:, :2])
    assert [pose.track is None for pose in tracked[40]] == [False, False, True]
    report = (tmp_path / "tracked.html").read_text()
    assert "11 poses are empty or beyond the count" in report and "may have swapped" in report


def test_track_writes_a_table_and_overwrites_nothing(poses, tmp_path):
    source, truth = poses
    table = keras_landmarks.track(source, tmp_path / "tracked.csv")
    numbers = np.genfromtxt(table, delimiter=",", skip_header=4)[:, 1:].reshape(41, 3, 3, 3)
    np.testing.assert_array_equal(numbers[..., :2], truth)
    for output, message in ((table, "already exists"), (source, "exists"), ("a.h5", "must end in")):
        with pytest.raises(InputError, match=message):
            keras_landmarks.track(source, output)


def test_a_copy_keeps_its_frames_and_finds_its_video_from_another_folder(tmp_path):
    source = write_sleap(tmp_path)
    sleap_io.load_slp(str(source)).save(str(tmp_path / "all.pkg.slp"), embed=True, verbose=False)
    for name in (source.name, "all.pkg.slp"):
        copy = keras_landmarks.track(tmp_path / name, tmp_path / "far" / "away" / name, count=2)
        images = [read_sleap(file).images[3] for file in (tmp_path / name, copy)]
        np.testing.assert_array_equal(*(image.read() for image in images))
        np.testing.assert_array_equal(*(image.keypoints for image in images))
        assert len(sleap_io.load_slp(str(copy), False).tracks) == 2
