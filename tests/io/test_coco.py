import shutil

import numpy as np
import pytest

from keras_landmarks._errors import InputError
from keras_landmarks.io.coco import coco_results, read_coco, read_coco_results, write_coco_results
from tests.pose_data import NAMES, edit_json, write_coco


@pytest.fixture
def file(tmp_path):
    return write_coco(tmp_path)


def change_first(file, **values):
    return edit_json(file, lambda content: content["annotations"][0].update(values))


def test_reads_boxes_keypoints_classes_and_empty_images(file):
    values = {"bbox": [1, 2, 30, 40], "keypoints": [5, 6, 2, 0, 0, 0, 7, 8, 1], "category_id": 7}
    labels = read_coco(change_first(file, **values))
    assert labels.skeleton.keypoint_names == NAMES
    assert labels.skeleton.edges == [[0, 1], [0, 2]]
    assert [image.keypoints.shape for image in labels.images] == [(0, 3, 2), (1, 3, 2), (2, 3, 2)]
    image = labels.images[1]
    assert (image.id, image.size, image.classes.tolist()) == (101, (64, 96), [1])
    assert image.boxes.tolist() == [[1, 2, 31, 42]]
    np.testing.assert_equal(image.keypoints, [[[5, 6], [np.nan, np.nan], [7, 8]]])


def test_a_missing_box_and_area_come_from_the_keypoints(file):
    change_first(file, bbox=None, area=None, keypoints=[5, 6, 2, 0, 0, 0, 9, 16, 2])
    image = read_coco(file).images[1]
    assert (image.boxes.tolist(), image.areas.tolist()) == ([[5, 6, 9, 16]], [40])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings(file, encoding):
    expected = read_coco(file).images[2].keypoints
    file.write_text(file.read_text(), encoding=encoding)
    np.testing.assert_equal(read_coco(file).images[2].keypoints, expected)


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("annotations/person_keypoints_train2017.json", "train2017"),
        ("train/_annotations.coco.json", "train"),
        ("labels.json", "images"),
    ],
)
def test_finds_images_in_the_usual_layouts(file, tmp_path, name, images):
    moved = tmp_path / "other" / name
    shutil.copytree(tmp_path / "images" / "train", tmp_path / "other" / images)
    moved.parent.mkdir(exist_ok=True)
    file.rename(moved)
    assert read_coco(moved).images[0].path.samefile(tmp_path / "other" / images / "0.png")


def test_file_names_from_another_machine(file):
    def prefix(content):
        for image in content["images"]:
            image["file_name"] = "C:\\frames\\" + image["file_name"]

    assert all(image.path.is_file() for image in read_coco(edit_json(file, prefix)).images)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"keypoints": [1, 2, 2] * 4}, "annotation 1 has 12 keypoint values where 3 keypoints"),
        ({"keypoints": [10, 20, 30] * 3}, "visibility above 3"),
        ({"bbox": [1, 2, -3, 4]}, "negative size"),
        ({"bbox": "wide"}, "annotations.0.bbox"),
        ({"image_id": 9}, "image_id"),
        ({"category_id": 9}, "category_id"),
    ],
)
def test_faults_name_the_file_and_the_cause(file, values, cause):
    with pytest.raises(InputError, match=f"train.json.*{cause}"):
        read_coco(change_first(file, **values))


@pytest.mark.parametrize("text", ["", '{"images": [', "[]", "{}"])
def test_other_json_is_refused(file, text):
    file.write_text(text)
    with pytest.raises(InputError, match=r"train\.json is not valid"):
        read_coco(file)


def test_classes_with_their_own_skeletons_round_trip(file, tmp_path):
    def change(content):
        content["categories"][1].update(keypoints=["horn", "tail"], skeleton=[[0, 1]])
        content["categories"].append({"id": 0, "name": "animals"})
        content["annotations"] = [
            {"image_id": 100, "category_id": 7, "keypoints": [1, 2, 2, 3, 5, 2]},
            {"image_id": 100, "category_id": 0, "bbox": [0, 0, 5, 5]},
        ]

    labels = read_coco(edit_json(file, change))
    assert labels.skeleton.keypoint_names == [*NAMES, "horn"]
    assert [3, 0] in labels.skeleton.edges
    assert "1 annotations" in labels.warnings[0]
    image = labels.images[0]
    found = {
        "boxes": image.boxes,
        "scores": [0.5],
        "classes": image.classes,
        "keypoints": np.dstack([image.keypoints, np.ones((1, 4))]),
        "num_detections": 1,
    }
    write_coco_results(tmp_path / "results.json", coco_results(found, image.id, labels.skeleton))
    assert read_coco_results(tmp_path / "results.json") == [
        {
            "image_id": 100,
            "category_id": 7,
            "keypoints": [1, 2, 1, 3, 5, 1],
            "score": 0.5,
            "bbox": [1, 2, 2, 3],
        }
    ]


@pytest.mark.parametrize(
    ("first", "second"),
    [(NAMES, [" Tail", "LEFT_EYE", "right_eye"]), (["Pog", "pog", "N"], ["Pog", "pog", "N"])],
)
def test_spellings_of_one_name_match_between_categories(file, first, second):
    def rename(content):
        for category, names in zip(content["categories"], (first, second), strict=True):
            category["keypoints"] = names

    skeleton = read_coco(edit_json(file, rename)).skeleton
    assert (skeleton.keypoint_names, skeleton.class_keypoints) == (first, [[0, 1, 2]] * 2)


def test_real_files(shared_data):
    bees = read_coco(shared_data / "bee_pose" / "train.json")
    assert (len(bees.images), sum(len(image.boxes) for image in bees.images)) == (110, 1338)
    people = read_coco(shared_data / "formats" / "coco" / "test_coco.json")
    assert len(people.skeleton.keypoint_names) == 17
    with pytest.raises(InputError, match=r"10 keypoint values .* bbox of 8 values"):
        read_coco(shared_data / "bee_pose" / "malformed_original_val.json")
