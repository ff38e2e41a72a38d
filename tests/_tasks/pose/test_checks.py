import json

import numpy as np
import pytest
from PIL import Image

import keras_landmarks
from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.folders import split_to_score
from keras_landmarks._tasks.pose.recipe import PoseData
from tests.pose_data import NAMES, edit_json, write_coco, write_yolo
from tests.tasks import POSE


def findings(path):
    return [str(finding) for finding in POSE.check(PoseData(path=path))]


@pytest.fixture
def data(tmp_path):
    for split in ("train", "val"):
        edit_json(write_coco(tmp_path / "data", split), lambda coco: coco["images"].pop(0))
    return tmp_path / "data"


def test_clean_data_has_no_findings(data, tmp_path):
    assert findings(data) == findings(write_yolo(tmp_path / "yolo").parent) == []
    assert split_to_score(PoseData(path=data)).source == data / "val.json"
    assert not POSE.recognises(data / "images")


def remove_image(data):
    (data / "images" / "train" / "1.png").unlink()


def cut_image_short(data):
    image = data / "images" / "val" / "1.png"
    image.write_bytes(image.read_bytes()[:200])


def resize_image(data):
    Image.new("RGB", (48, 32)).save(data / "images" / "train" / "2.png")


def drop_a_keypoint(data):
    edit_json(data / "val.json", lambda coco: coco["annotations"][1].update(keypoints=[1, 2, 2]))


def rename_a_keypoint(data):
    edit_json(data / "val.json", lambda coco: coco["categories"][1].update(keypoints=list("abc")))


def empty_val(data):
    (data / "val.json").write_text("")


def unlabel(data):
    edit_json(data / "train.json", lambda coco: coco.update(annotations=[]))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (remove_image, r"1\.png is missing, but .*train\.json lists it"),
        (cut_image_short, r"1\.png cannot be read"),
        (resize_image, r"2\.png is 48 x 32, but .* 96 x 64"),
        (drop_a_keypoint, r"val\.json .* annotation 2 has 3 keypoint values"),
        (rename_a_keypoint, r"val\.json has 6 keypoints"),
        (empty_val, r"val\.json is not valid JSON"),
        (unlabel, "train split has no labelled keypoint"),
    ],
)
def test_faults_stop_training_before_it_starts(data, tmp_path, damage, message):
    damage(data)
    with pytest.raises(InputError, match=message):
        keras_landmarks.train(data, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_flip_table_that_does_not_undo_itself(tmp_path):
    (finding,) = findings(write_yolo(tmp_path, flip_idx=[1, 2, 0]))
    assert finding.startswith("error") and "data.yaml" in finding and "undo itself" in finding


def test_a_stray_keypoint_is_a_warning(data):
    stray = {"keypoints": [900, 5, 2] + [0] * 6}
    edit_json(data / "train.json", lambda coco: coco["annotations"][0].update(stray))
    assert [finding[:7] for finding in findings(data)] == ["warning"] * 2


def test_splits_in_folders_of_their_own(data):
    for split, folder in (("train", "Train"), ("val", "valid")):
        (data / "images" / split).rename(data / folder)
        (data / f"{split}.json").rename(data / folder / "_annotations.coco.json")
    assert findings(data) == []
    assert split_to_score(PoseData(path=data)).source.parent.name == "valid"


def test_two_files_for_one_split_are_not_guessed_between(data):
    content = json.loads((data / "val.json").read_text())
    (data / "val.json").rename(data / "val_a.json")
    (data / "val_b.json").write_text(json.dumps(content))
    assert "several val files: val_a.json, val_b.json" in findings(data)[0]


def test_bees(shared_data, tmp_path):
    found = findings(shared_data / "bee_pose")
    assert all(finding.startswith("warning") for finding in found)
    assert any("malformed_original_val.json is not valid" in finding for finding in found)
    with pytest.raises(InputError, match=r"malformed_original_val\.json .* 10 keypoint values"):
        keras_landmarks.train(shared_data / "bee_pose/malformed_original_val.json", tmp_path / "a")


def test_a_flip_table_that_the_names_contradict(tmp_path):
    (finding,) = findings(write_yolo(tmp_path, flip_idx=[0, 1, 2], kpt_names=NAMES))
    assert finding.startswith("warning") and "'left_eye'" in finding and "[0, 2, 1]" in finding


@pytest.mark.parametrize("entries", [{"train": None}, {"train": None, "day_1": "images/train"}])
def test_a_data_set_without_a_split_is_an_error(tmp_path, entries):
    (finding,) = findings(write_yolo(tmp_path, **entries))
    assert finding.startswith("error") and "names no split" in finding


def test_a_data_set_without_a_train_split_is_named(tmp_path):
    (finding,) = findings(write_yolo(tmp_path, train=None, validation="images/train"))
    assert finding.startswith("warning") and "no train split" in finding


def test_coco_images_without_an_annotation_are_named(tmp_path):
    file = write_coco(tmp_path)
    (finding,) = findings(file)
    assert finding.startswith("warning") and "0.png has no annotation" in finding
    (finding,) = findings(edit_json(file, lambda coco: coco["annotations"].pop(0)))
    assert "0.png" in finding and "1.png" in finding and "2.png" not in finding


def test_an_image_listed_twice_is_named(data):
    def repeat(coco):
        coco["images"].append({**coco["images"][0], "id": 7})
        coco["annotations"].append({**coco["annotations"][0], "image_id": 7})

    (finding,) = findings(edit_json(data / "train.json", repeat))
    assert "1.png is listed more than once" in finding


def test_corners_written_for_a_corner_and_a_size(data):
    def as_corners(coco):
        for row in coco["annotations"]:
            row["bbox"][2:] = np.add(row["bbox"][:2], row["bbox"][2:]).tolist()

    found = findings(edit_json(data / "train.json", as_corners))
    assert any("boxes reach well outside the image" in finding for finding in found)


def tag(path, orientation, stored_as=None):
    """Gives an image an EXIF orientation, and turns its pixels only if told how."""
    exif, picture = Image.Exif(), Image.open(path).copy()
    exif[0x0112] = orientation
    (picture if stored_as is None else picture.transpose(stored_as)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("orientation", "stored_as", "turn"),
    [
        (3, Image.Transpose.ROTATE_180, "turned by 180"),
        (2, Image.Transpose.FLIP_LEFT_RIGHT, "mirrored"),
        (6, Image.Transpose.ROTATE_90, "turned by 90"),
    ],
)
@pytest.mark.parametrize("tagged", [[3], range(6)])
def test_labels_drawn_on_the_stored_pixels(tmp_path, orientation, stored_as, turn, tagged):
    for name, how in (("upright", stored_as), ("stored", None)):
        write_yolo(tmp_path / name, count=6)
        for index in tagged:
            tag(tmp_path / name / "images" / "train" / f"{index}.png", orientation, how)
    assert findings(tmp_path / "upright") == []
    (finding,) = findings(tmp_path / "stored")
    assert "3.png" in finding and turn in finding and "fit the stored pixels" in finding


def test_coco_labels_drawn_on_the_stored_pixels(data):
    tag(data / "images" / "val" / "1.png", 3)
    tag(data / "images" / "train" / "1.png", 6)
    quarter, half = findings(data)
    assert quarter.startswith("error") and "after its EXIF rotation" in quarter
    assert "val.json: 1.png is turned by 180 degrees" in half and "fit the stored pixels" in half


def test_one_image_labelled_as_stored_among_many_that_were_turned(tmp_path):
    write_yolo(tmp_path, count=12)
    for index in range(12):
        stored_as = None if index == 3 else Image.Transpose.ROTATE_180
        tag(tmp_path / "images" / "train" / f"{index}.png", 3, stored_as)
    (finding,) = findings(tmp_path)
    assert "3.png is turned" in finding and "The same goes" not in finding
