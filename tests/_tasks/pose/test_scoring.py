import json
from dataclasses import asdict, replace
from itertools import cycle

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.average_precision import score_poses
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks._tasks.pose.tally import tally_poses
from keras_landmarks._tasks.task import Results
from keras_landmarks.io import read_coco, read_yolo_pose
from tests.pose_data import CLASSES, NAMES, edit_json, write_coco, write_yolo
from tests.tasks import POSE, evaluation_of


def as_detections(image, rng=None):
    """The objects that are no crowd and have a labelled keypoint, disturbed if there is `rng`."""
    rows = ~image.crowd & np.isfinite(image.keypoints).any(axis=(1, 2))
    points, scores = np.nan_to_num(image.keypoints[rows]), np.full(rows.sum(), 0.9)
    if rng:
        points, scores = points + rng.normal(0, 4, points.shape), rng.random(len(points))
    return {
        "boxes": image.boxes[rows],
        "scores": scores,
        "classes": image.classes[rows],
        "keypoints": np.dstack([points, np.isfinite(image.keypoints[rows, :, 0])]),
        "num_detections": rows.sum(),
    }


class Replay:
    """A model that gives prepared detections, one image after the other, again and again."""

    def __init__(self, detections, skeleton):
        self.inputs = {"images": ((None, None, None, 3), np.dtype("uint8"))}
        self.metadata = {"skeleton": asdict(skeleton)}
        self.detections = cycle(detections)

    def __call__(self, inputs):
        return {key: np.array([values]) for key, values in next(self.detections).items()}


def scored_by_pycocotools(model, file, folder, sigmas=None):
    """ap, ap50, ap75 and ar of what `predict` writes."""
    written, data = {}, PoseData(path=folder)
    for image in read_coco(file).images:
        POSE.predict(model, image.path, folder, data)
        files = [folder / name for name in POSE.result_names(image.path.stem)]
        written[image.path] = Results(files, {})
    POSE.summarise(written, folder)
    truth = COCO(str(file))
    truth.dataset.setdefault("info", {})
    plain = COCOeval(truth, truth.loadRes(str(folder / "results.json")), "keypoints")
    if sigmas:
        plain.params.kpt_oks_sigmas = np.array(sigmas)
    plain.evaluate()
    plain.accumulate()
    plain.summarize()
    return plain.stats[[0, 1, 2, 5]]


@pytest.fixture(scope="module")
def people(shared_data, tmp_path_factory):
    """COCO's annotations beside blank images."""
    file = tmp_path_factory.mktemp("coco") / "people.json"
    file.write_bytes((shared_data / "coco" / "person_keypoints_val2017_tiny50.json").read_bytes())
    for image in json.loads(file.read_text())["images"]:
        Image.new("L", (image["width"], image["height"])).save(file.parent / image["file_name"])
    return file


@pytest.mark.parametrize("noisy", [False, True])
def test_coco_through_reader_writer_and_evaluate(people, tmp_path, rng, noisy):
    labels, data = read_coco(people), PoseData(path=people)
    assert any(image.crowd.any() for image in labels.images)
    detections = [as_detections(image, rng if noisy else None) for image in labels.images]
    model = Replay(detections, labels.skeleton)
    metrics = evaluation_of(POSE, model, data).metrics
    assert 0.1 < metrics["ap"] < 0.95 if noisy else metrics["ap"] == pytest.approx(1)

    plain = scored_by_pycocotools(model, people, tmp_path)
    assert list(metrics.values())[:4] == pytest.approx(plain, abs=1e-6)


@pytest.mark.parametrize("kind", ["trained", "foreign", "foreign with names"])
def test_results_score_in_pycocotools_what_evaluate_gave(tmp_path, rng, kind):
    def ids_from_0_for_names_from_1(coco):
        for row in reversed(coco["images"]):
            image, row["id"] = tmp_path / "images" / "train" / row["file_name"], row["id"] - 100
            row["file_name"] = image.rename(image.with_stem(str(row["id"] + 1))).name
        for row in coco["annotations"]:
            row["image_id"] -= 100

    file = edit_json(write_coco(tmp_path, count=6), ids_from_0_for_names_from_1)
    labels = read_coco(file)
    detections = [as_detections(image) for image in labels.images]
    for found in detections:
        found["keypoints"][..., :2] += rng.normal(0, 1, found["keypoints"][..., :2].shape)
        found["scores"] = rng.random(len(found["scores"]))
    model = Replay(detections, labels.skeleton)
    if kind == "foreign":
        model.metadata = {}
    if kind == "foreign with names":
        model.metadata = {"class_names": CLASSES[::-1], "keypoint_names": NAMES[::-1]}
        for found in detections:
            found.update(classes=1 - found["classes"], keypoints=found["keypoints"][:, ::-1])
    metrics = evaluation_of(POSE, model, PoseData(path=file)).metrics
    assert 0.5 < metrics["ap"] < 0.95
    plain = scored_by_pycocotools(model, file, tmp_path, sigmas=[0.05] * 3)
    assert list(metrics.values())[:4] == pytest.approx(plain, abs=1e-6)


def test_a_foreign_model_with_more_classes_than_the_labels_is_refused(tmp_path):
    labels = read_coco(write_coco(tmp_path))
    detections = [as_detections(replace(one, classes=one.classes + 2)) for one in labels.images]
    model = Replay(detections, labels.skeleton)
    model.metadata = {}
    with pytest.raises(InputError, match="has 2 classes, but the model finds more"):
        evaluation_of(POSE, model, PoseData(path=labels.source))


def test_an_error_of_ten_pixels_at_area_10000_passes_three_thresholds_of_ten(tmp_path):
    image = replace(read_coco(write_coco(tmp_path)).images[1], areas=np.array([10_000.0]))
    found = as_detections(image)
    found["keypoints"][..., :2] += (6, 8)
    scores = score_poses([image], [found], [0.05] * 3)
    assert scores.metrics["ap"] == pytest.approx(0.3)
    np.testing.assert_allclose(tally_poses([image], [found], [0.05] * 3).errors, [[10] * 3])


def test_no_detections_score_zero_and_many_objects_can_score_one(tmp_path):
    one = read_coco(write_coco(tmp_path)).images[1]
    fields = ("boxes", "keypoints", "classes", "crowd", "areas")
    many = replace(one, **{key: getattr(one, key).repeat(30, axis=0) for key in fields})
    found = as_detections(many)
    assert score_poses([many], [found], [0.05] * 3).metrics["ap"] == pytest.approx(1)
    nothing = [{**found, "num_detections": 0}]
    assert score_poses([many], nothing, [0.05] * 3).metrics["ap"] == 0
    counts = {"objects": 30, "missed_objects": 30, "false_objects": 0, "images_with_false": 0}
    assert tally_poses([many], nothing, [0.05] * 3).metrics == counts


@pytest.mark.parametrize("names", [NAMES, ["Tail", "Eye Left", "RightEye"]])
def test_keypoints_and_classes_are_matched_by_name(tmp_path, names):
    file = write_coco(tmp_path, count=5)
    labels = read_coco(file)

    def reverse(coco):
        for row in coco["categories"]:
            row.update(id=20 - row["id"], keypoints=names[::-1])
        for row in coco["annotations"]:
            points = np.reshape(row["keypoints"], (3, 3))[::-1].ravel().tolist()
            row.update(category_id=20 - row["category_id"], keypoints=points)

    model = Replay([as_detections(image) for image in labels.images], labels.skeleton)
    metrics = evaluation_of(POSE, model, PoseData(path=edit_json(file, reverse))).metrics
    assert metrics["ap"] == pytest.approx(1)


def with_phantoms(found, count):
    """Adds detections in the top-left corner, which score below the true ones."""
    extra = {
        "boxes": np.tile([0.0, 0, 6, 6], (count, 1)),
        "scores": np.full(count, 0.3),
        "classes": np.zeros(count, int),
        "keypoints": np.ones((count, 3, 3)),
    }
    joined = {key: np.concatenate([found[key], values]) for key, values in extra.items()}
    return joined | {"num_detections": found["num_detections"] + count}


@pytest.mark.parametrize("phantoms", [[1, 0, 1, 0], [0, 0, 0, 30]])
def test_false_objects_are_counted_where_ap_is_perfect(tmp_path, phantoms):
    file = write_coco(tmp_path, count=4)
    labels = read_coco(file)
    detections = list(map(with_phantoms, map(as_detections, labels.images), phantoms))
    metrics = evaluation_of(POSE, Replay(detections, labels.skeleton), PoseData(path=file)).metrics
    assert metrics["ap50"] == pytest.approx(1)
    assert (metrics["objects"], metrics["missed_objects"], metrics["mean_error_px"]) == (5, 0, 0)
    assert metrics["false_objects"] == sum(phantoms)
    assert metrics["images_with_false"] == np.count_nonzero(phantoms)
    assert "ap_ultralytics" not in metrics


def test_wrong_keypoints_count_as_error_and_a_wrong_class_as_a_miss(tmp_path):
    image = read_coco(write_coco(tmp_path)).images[2]
    found = as_detections(image)
    found["keypoints"][..., :2] += (6, 8)
    found["classes"][1] = 1 - found["classes"][1]
    tally = tally_poses([image], [found], [0.05] * 3)
    np.testing.assert_allclose(tally.errors, [[10] * 3])
    assert (tally.missed.tolist(), tally.false.tolist()) == ([1], [1])
    in_a_crowd = replace(image, crowd=np.array([False, True]))
    tally = tally_poses([in_a_crowd], [found], [0.05] * 3)
    assert (tally.missed.tolist(), tally.false.tolist()) == ([0], [0])


@pytest.mark.parametrize(("changes", "sigma"), [({}, 1 / 3), ({"kpt_oks_sigmas": [0.2] * 3}, 0.2)])
def test_yolo_labels_are_also_scored_as_ultralytics_does(tmp_path, capsys, changes, sigma):
    file = write_yolo(tmp_path, count=2, **changes)
    labels = read_yolo_pose(file)
    detections = [as_detections(image) for image in labels.images]
    area = 0.53 * labels.images[1].areas[0]
    detections[1]["keypoints"][..., 0] += np.sqrt(-np.log(0.72) * 8 * sigma**2 * area)
    model = Replay(detections, replace(labels.skeleton, sigmas=[0.05] * 3))
    metrics = evaluation_of(POSE, model, PoseData(path=file)).metrics
    assert (metrics["ap"], metrics["ap_ultralytics"]) == (0, pytest.approx(0.5))
    assert ("sigmas differ" in capsys.readouterr().err) == bool(changes)


def test_an_area_of_one_is_scored_by_the_box_with_a_warning(tmp_path, capsys):
    file = write_coco(tmp_path, count=4)
    labels = read_coco(file)
    detections = [as_detections(image) for image in labels.images]
    for found in detections:
        found["keypoints"][..., :2] += 1
    model, data = Replay(detections, labels.skeleton), PoseData(path=file)
    expected = evaluation_of(POSE, model, data).metrics
    edit_json(file, lambda coco: [row.update(area=1) for row in coco["annotations"]])
    assert evaluation_of(POSE, model, data).metrics == pytest.approx(expected)
    assert expected["ap50"] == pytest.approx(1)
    assert "scored by the box" in capsys.readouterr().err
