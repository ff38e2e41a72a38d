"""What training derives from a project: its split, count, viewpoint and suppression."""

from dataclasses import replace

import numpy as np
import pytest
import sleap_io

import keras_landmarks
from keras_landmarks._tasks.pose.confidence import fitted_half_mass
from keras_landmarks._tasks.pose.derive import derive
from keras_landmarks._tasks.pose.recipe import PoseData, PoseRecipe, SuppressionSettings
from keras_landmarks._tasks.pose.suppression import choose_suppression, least_iou
from keras_landmarks._tasks.pose.tally import Tally
from keras_landmarks._tasks.pose.viewpoint import stands_upright
from keras_landmarks._workflows.splitting import split_examples
from keras_landmarks._workflows.trained_on import fingerprints, unseen
from keras_landmarks.data.occlusion import occlude
from keras_landmarks.io import PoseImage, read_coco, read_deeplabcut, read_sleap
from tests.footage import scenes, write_deeplabcut, write_sleap
from tests.pose_data import SMALL, write_coco
from tests.tasks import POSE


def derived(labels, images=None):
    return derive(
        PoseRecipe(data={"path": labels.source}), labels.skeleton, images or labels.images
    )


def image_of(keypoints, boxes=None):
    count = len(keypoints)
    boxes = np.zeros((count, 4)) if boxes is None else np.array(boxes, float)
    rest = np.zeros(count, int), np.zeros(count, bool), np.full(count, 1600.0)
    return PoseImage(1, None, None, boxes, np.array(keypoints, float), *rest)


def test_whole_stretches_are_held_back_and_their_frames_stay_unseen(tmp_path):
    data = PoseData(path=write_sleap(tmp_path, count=130))
    examples = POSE.training_examples(data, {})
    split = split_examples(examples, PoseRecipe(data=data).training, None)
    held = sorted(example.image.frame for example in split.held_back)
    assert len(held) == 20 and np.count_nonzero(np.diff(held) > 1) <= 1
    left = unseen(POSE, set(fingerprints(POSE, split.trained)), examples)
    assert [example.image.frame for example in left] == held


def test_the_count_comes_from_a_project_whose_labels_agree(tmp_path):
    write_deeplabcut(tmp_path, animals=2)
    labels = read_deeplabcut(tmp_path)
    assert derived(labels).data.count == 2
    first = labels.images[0]
    alone = {key: getattr(first, key)[:1] for key in ("boxes", "keypoints", "crowd")}
    assert derived(labels, [replace(first, **alone), *labels.images]).data.count is None
    photographs = read_coco(write_coco(tmp_path))
    assert derived(photographs, photographs.images[2:]).data.count is None


@pytest.mark.parametrize(
    ("shape", "flip", "degrees", "is_upright"),
    [
        ([-40j, -10 - 25j, 10 - 25j, 40j], [0, 2, 1, 3], (-15, 15), True),  # a person
        (
            [-40j, -10 - 25j, 10 - 25j, 40j],
            [0, 2, 1, 3],
            (20, 80),
            False,
        ),  # a mouse, heading one way
        ([-40, 40, -25 + 35j, -15 + 38j, 20 + 35j, 30 + 38j], [0, 1, 3, 2, 5, 4], (-9, 9), True),
        ([-40, 0, 40], [], (-20, 20), False),
    ],
)
def test_a_camera_that_looks_down_is_noticed(shape, flip, degrees, is_upright):
    points = np.exp(1j * np.radians(np.linspace(*degrees, 30)))[:, None] * shape
    assert stands_upright([image_of(np.stack([points.real, points.imag], -1))], flip) == is_upright


def test_the_real_projects_are_seen_from_above(shared_data):
    mouse, flies = (
        read_deeplabcut(shared_data / "open_field"),
        read_sleap(shared_data / "fly_pair/pair.slp"),
    )
    recipes = derived(mouse), derived(flies, flies.images[:600])
    assert [(x.augmentation.rotation, x.data.count) for x in recipes] == [(180, 1), (180, 2)]
    assert [x.model.label_offset for x in recipes] == [False, True]


def suppression_for(true_shifts, found_shifts, **given):
    """Squares of side 40, moved sideways."""

    def objects(shifts):
        shifts = np.array(shifts, "float32")[:, None] * np.float32([1, 0, 1, 0])
        return np.float32([[20, 20, 1]]) + shifts[:, None, :3], shifts + np.float32([0, 0, 40, 40])

    (points, boxes), (keypoints, found) = objects(true_shifts), objects(found_shifts)
    images, scores = [image_of(points[..., :2], boxes)], np.float32([[0.9], [0.8]])
    candidates = [{"boxes": found, "scores": scores, "keypoints": keypoints}]
    settings = SuppressionSettings(max_detections=10, **given)
    chosen = choose_suppression(settings, images, candidates, [0.05], least_iou(images))
    return chosen["metric"], chosen["iou_threshold"], chosen["score_threshold"]


def test_the_suppression_removes_duplicates_and_keeps_close_animals():
    assert suppression_for([0], [0, 20]) == ("iou", 0.3, 0.4)
    assert suppression_for([0, 12], [0, 12]) == ("iou", 0.6, 0.4)
    assert suppression_for([0, 6.9], [0, 6.9])[:2] == ("oks", 0.3)
    assert suppression_for([0], [0, 20], iou_threshold=0.5, score_threshold=0.1) == (
        "iou",
        0.5,
        0.1,
    )


def test_a_keypoint_is_marked_hidden_only_where_it_was_painted_over(rng):
    keypoints, view = (
        rng.uniform(5, 95, (1, 30, 2)),
        rng.integers(256, size=(100, 100, 3), dtype="u1"),
    )
    labels = {"keypoints": keypoints, "hidden": np.zeros((1, 30), bool), "areas": np.array([1e4])}
    labels["boxes"], marked, changed = np.array([[0.0, 0, 100, 100]]), [], []
    for _ in range(50):
        painted, moved = occlude(view, labels, rng)
        marked.append(moved["hidden"][0])
        changed.append((painted != view).any(axis=2)[tuple(keypoints[0].astype(int).T[::-1])])
    assert np.mean(np.array(changed)[np.array(marked)]) > 0.98 and not labels["hidden"].any()
    assert np.sum(marked) > 0.75 * np.sum(changed)


def test_a_project_trains_and_its_model_follows_the_animals_of_a_video(tmp_path):
    project = write_sleap(tmp_path, count=30)
    run = keras_landmarks.train(
        project, tmp_path / "run", settings=SMALL | {"model.label_offset": True}
    )
    assert keras_landmarks.evaluate(run, tmp_path)["objects"] == 10  # of five held-back frames
    found = sleap_io.load_slp(str(keras_landmarks.predict(run, tmp_path, tmp_path / "out")[0]))
    truth = scenes(30, 2)[1] - 0.5
    # The drawn animals keep to their own sides.
    poses, truth = (
        np.array([own[np.argsort(own[:, 0, 0])] for own in x]) for x in (found.numpy(), truth)
    )
    assert np.median(np.linalg.norm(poses - truth, axis=3)) < 2
    assert (np.ptp(found.numpy()[:, :, 0, 0], axis=0) < 30).all()


@pytest.mark.parametrize(("votes", "half_mass"), [(0.1, 1), (3, 3), (11, 6.5)])
def test_the_support_that_is_asked_for_follows_the_labelled_keypoints(votes, half_mass):
    confidences = np.tile([votes**2 / (votes**2 + 25), 0], (40, 1))
    tally = Tally(np.tile([1, np.nan], (40, 1)), None, None, None, confidences)
    assert fitted_half_mass(tally) == half_mass
