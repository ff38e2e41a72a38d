import json
import tomllib

import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks._runtimes.keras_model import KerasRuntime
from keras_landmarks._tasks.pose.recipe import PoseRecipe
from keras_landmarks._workflows.zoo import ZOO
from keras_landmarks.io.images.read import read_rgb
from keras_landmarks.io.poses.coco import read_coco, read_coco_results
from keras_landmarks.layers import BatchKeypointNMS, VoteAggregation2D
from keras_landmarks.models import resnet
from keras_landmarks.models._timm_weights import pinned
from tests.conftest import skip_unless_required
from tests.pose_data import HEIGHT, SMALL, WIDTH, draw_scene, edit_json, write_coco, write_yolo
from tests.pose_frames import empty_frames
from tests.tasks import POSE, plan_of


def first_batch(plan):
    return next(iter(plan.batches(plan.recipe.training, 0)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pose")
    write_yolo(folder / "data", count=20)
    settings = SMALL | {"training.steps": 300}
    return keras_landmarks.train(folder / "data", folder / "run", settings=settings)


def test_a_yolo_folder_trains_and_the_model_scores_on_coco_labels(run, tmp_path):
    assert tomllib.loads((run / "recipe.toml").read_text())["keypoints"]["flip"] == [0, 2, 1]
    assert keras_landmarks.evaluate(run, write_coco(tmp_path, "val", 6))["ap50"] > 0.8


def counts(model, frames, folder, **options):
    """Name -> the number of objects that `predict` finds in that frame."""
    for name, frame in frames.items():
        Image.fromarray(frame).save(folder / f"{name}.png")
    keras_landmarks.predict(model, folder, folder / "out", **options)
    return {name: len(read_coco_results(folder / "out" / f"{name}.pose.json")) for name in frames}


def test_a_trained_model_finds_nothing_in_empty_frames_or_bars(run, tmp_path, rng):
    empty, scene = empty_frames(HEIGHT, WIDTH), draw_scene(rng, 2)[0]
    barred = {
        "letterbox": np.pad(scene, [(16, 16), (0, 0), (0, 0)]),
        "pillarbox": np.pad(scene, [(0, 0), (48, 48), (0, 0)]),
    }
    found = counts(run, empty | barred | {"scene": scene}, tmp_path)
    assert {name: found[name] for name in empty} == dict.fromkeys(empty, 0)
    assert all(2 <= found[name] <= found["scene"] for name in barred)


@pytest.mark.parametrize("image_size", [640, 2560])
def test_every_bee_of_a_mosaic_is_found(shared_data, tmp_path, image_size):
    """At 640 it takes tiles to keep the scale, and at 2560 to get past `max_detections`."""
    zoo_model = keras_landmarks.load("bee_pose")
    model = zoo_model.with_options(image_size=image_size)
    images = read_coco(shared_data / "bee_pose" / "val.json").images[:28]
    frames = np.reshape([read_rgb(image.path) for image in images], (7, 4, 360, 640, 3))
    found = counts(model, {"mosaic": np.vstack([np.hstack(row) for row in frames])}, tmp_path)
    one_by_one = sum(int(np.sum(zoo_model(row)["num_detections"])) for row in frames)
    assert found["mosaic"] == pytest.approx(one_by_one, rel=0.1)


def test_the_score_threshold_can_be_lowered_and_raised(run, tmp_path_factory, rng):
    frames = {"scene": draw_scene(rng, 2)[0]}
    low, high = (
        counts(run, frames, tmp_path_factory.mktemp("scores"), score_threshold=threshold)["scene"]
        for threshold in (0.001, 0.999)
    )
    assert low > 2 and high == 0


def test_the_zoo_model_finds_no_bee_in_empty_frames(tmp_path):
    frames = empty_frames(360, 640)
    assert counts("bee_pose", frames, tmp_path) == dict.fromkeys(frames, 0)


def test_predict_honours_exif_and_takes_ids_from_annotations(run, tmp_path):
    file = write_coco(tmp_path, "val")
    image = read_coco(file).images[2]
    keras_landmarks.predict(run, image.path, tmp_path / "upright")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(image.path).transpose(Image.Transpose.ROTATE_90).save(image.path, exif=exif)
    keras_landmarks.predict(run, image.path.parent, tmp_path / "out", image_ids=file)

    results = read_coco_results(tmp_path / "out" / "results.json")
    assert {result["image_id"] for result in results} == {101, 102}
    upright = [r["keypoints"] for r in read_coco_results(tmp_path / "upright" / "2.pose.json")]
    assert len(upright) >= len(image.keypoints)
    np.testing.assert_allclose([r["keypoints"] for r in results if r["image_id"] == 102], upright)
    assert Image.open(tmp_path / "out" / "2.pose.jpg").size == (96, 64)
    assert read_coco_results(tmp_path / "out" / "0.pose.json") == []


def test_fine_tuning_to_another_skeleton_keeps_all_but_the_heads(run, tmp_path):
    def shorten(coco):
        for row in coco["categories"]:
            row.update(keypoints=["tail"], skeleton=[])
        for row in coco["annotations"]:
            row["keypoints"] = row["keypoints"][:3]

    start = keras_landmarks.load(run)
    recipe = PoseRecipe(data={"path": edit_json(write_coco(tmp_path), shorten)})
    plan = plan_of(POSE, recipe, start)
    assert plan.model.output["keypoints"].shape[2] == 1
    assert plan.model.backbone is not start.backbone
    np.testing.assert_equal(plan.model.backbone.get_weights(), start.backbone.get_weights())
    assert np.isfinite(plan.model.network_loss(*first_batch(plan), training=True))


@pytest.mark.parametrize("side", [0, 1])
def test_objects_that_are_points_still_teach(tmp_path, side):
    def as_points(coco):
        for row in coco["categories"]:
            row.update(keypoints=["1"], skeleton=[])
        for row in coco["annotations"]:
            row.update(keypoints=[20, 30, 2], bbox=[20, 30, side, side], area=side)

    data = {"path": edit_json(write_coco(tmp_path), as_points)}
    plan = plan_of(POSE, PoseRecipe(data=data, model={"widths": [4, 4], "width": 4}), None)
    images, labels = first_batch(plan)
    nothing = {key: np.full_like(x, -1 if key == "classes" else 0) for key, x in labels.items()}
    taught, empty = (plan.model.network_loss(images, x, training=True) for x in (labels, nothing))
    assert taught > 1.5 * empty > 0


def test_a_recipe_can_name_pretrained_weights(tmp_path):
    model = {"pretrained": "timm/resnet18.a1_in1k", "widths": [1, 1]}
    try:
        weights = resnet(weights=model["pretrained"], stride=(4, 8)).get_weights()
    except keras_landmarks.InputError as error:
        skip_unless_required(str(error))
    plan = plan_of(POSE, PoseRecipe(data={"path": write_coco(tmp_path)}, model=model), None)
    np.testing.assert_equal(plan.deliver().backbone.get_weights(), weights)
    assert np.isfinite(plan.model.network_loss(*first_batch(plan), training=True))

    commit = plan.recipe.model.pretrained_revision
    folder, again = pinned(model["pretrained"], commit)
    assert len(commit) == 40 and again == commit
    digest = pinned(str(folder), None)[1]
    assert digest.startswith("sha256:") and pinned(str(folder), digest) == (folder, digest)
    with pytest.raises(keras_landmarks.InputError, match=f"and not {commit}"):
        pinned(str(folder), commit)


def test_the_zoo_model_meets_its_card(shared_data):
    model = keras_landmarks.load("bee_pose")
    assert {BatchKeypointNMS, VoteAggregation2D} <= {type(layer) for layer in model.layers}
    metrics = keras_landmarks.evaluate(model, shared_data / "bee_pose")
    stated = json.loads((ZOO / "bee_pose" / "metrics.json").read_text())["metrics"]
    assert metrics["ap"] >= 0.50
    assert metrics == pytest.approx(stated, abs=0.005, rel=0.02)
    runtime = KerasRuntime(model)
    assert runtime(POSE.probe(runtime))["num_detections"].all()
