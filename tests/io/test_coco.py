import shutil

import numpy as np
import pytest

from keras_landmarks._errors import InputError
from keras_landmarks.io.poses.coco import (
    coco_results,
    read_coco,
    read_coco_results,
    write_coco_results,
)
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


@pytest.mark.parametrize("area", [1, 0, 0.03, 20, 640 * 480])
def test_an_area_that_does_not_fit_its_box_gives_way_to_it(file, area):
    labels = read_coco(change_first(file, bbox=[2, 1, 80, 60], area=area))
    assert labels.images[1].areas.tolist() == [4800]
    assert "annotation 1 has an area that does not fit" in labels.warnings[0]


@pytest.mark.parametrize(
    "values", [{"area": 900}, {"area": 20, "segmentation": [[0, 0, 9, 9, 4, 9]]}]
)
def test_the_area_of_a_thin_object_is_kept(file, values):
    labels = read_coco(change_first(file, bbox=[2, 1, 80, 60], **values))
    assert (labels.images[1].areas.tolist(), labels.warnings) == ([values["area"]], [])


@pytest.mark.parametrize(
    "values",
    [
        {"bbox": None, "area": None, "keypoints": [20, 30, 2, *[0] * 6]},
        {"bbox": [20, 30, 1, 1], "area": 1, "keypoints": [20, 30, 2, *[0] * 6]},
        {"bbox": [], "area": 0, "keypoints": [19.5, 29, 2, 20.5, 31, 1, 0, 0, 0]},
    ],
)
def test_an_object_without_a_size_takes_that_of_the_others(file, values):
    labels = read_coco(change_first(file, **values))
    image, others = labels.images[1:]
    np.testing.assert_allclose(image.boxes.reshape(2, 2).mean(axis=0), [20, 30])
    assert image.areas[0] == pytest.approx(others.areas.mean(), rel=0.15)
    assert "takes the others' size" in labels.warnings[0]


def test_a_flat_box_gets_a_height(file):
    flat = {"bbox": [10, 30, 25, 0], "area": 0, "keypoints": [10, 30, 2, 35, 30, 2, 20, 30, 2]}
    (box,) = read_coco(change_first(file, **flat)).images[1].boxes
    assert box[::2].tolist() == [10, 35] and box[1] < 25 and box[3] > 35


@pytest.mark.parametrize(("gap", "side"), [(40, 16), (4, 8)])
def test_a_skeleton_of_one_point_as_cvat_writes_it(file, gap, side):
    def change(content):
        content["categories"] = [{"id": 1, "name": "ant", "keypoints": ["1"], "skeleton": []}]
        content["annotations"] = [
            {"image_id": 101, "category_id": 1, "area": 0.0}
            | {"bbox": [x, 30, 0, 0], "keypoints": [x, 30, 2]}
            for x in (20, 20 + gap)
        ]

    labels = read_coco(edit_json(file, change))
    assert labels.images[1].boxes[0].tolist() == [
        x + end * side / 2 for end in (-1, 1) for x in (20, 30)
    ]
    assert labels.images[1].areas.tolist() == [side**2] * 2
    assert f"{side} px wide" in labels.warnings[0]


@pytest.mark.parametrize("edge", [[3, 7], [-1, 2], [1, 2, 3], "tail", [1, None]])
def test_a_faulty_edge_is_dropped_with_a_warning(file, edge):
    edges = [[1, 2], edge, ["left_eye", "right_eye"]]
    labels = read_coco(edit_json(file, lambda coco: coco["categories"][0].update(skeleton=edges)))
    assert labels.skeleton.edges == [[0, 1], [0, 2], [1, 2]]
    (warning,) = labels.warnings
    assert repr(edge) in warning and "only drawn" in warning


@pytest.mark.parametrize("changes", [{}, {"bbox": [0, 0, 90, 60], "area": None}])
def test_an_object_written_twice_counts_once(file, changes):
    def repeat(content):
        content["annotations"].append({**content["annotations"][0], "id": 9, **changes})

    labels = read_coco(edit_json(file, repeat))
    assert len(labels.images[1].boxes) == 1
    assert "annotation 9 repeats" in labels.warnings[0]


@pytest.mark.parametrize("missing", [[0, 0, 1], [0, 0, 3], [-1, -1, 2], [40, 40, 0.02]])
def test_placeholders_for_a_keypoint_are_unlabelled(file, missing):
    labels = read_coco(change_first(file, keypoints=[*missing, 20, 30, 2, 25, 35, 1]))
    np.testing.assert_equal(labels.images[1].keypoints, [[[np.nan] * 2, [20, 30], [25, 35]]])
    assert "unlabelled" in labels.warnings[0]


def test_an_object_in_the_corner_may_have_a_keypoint_there(file):
    change_first(file, bbox=[0, 0, 25, 35], keypoints=[0, 0, 2, 20, 30, 2, 25, 35, 1])
    assert read_coco(file).images[1].keypoints[0, 0].tolist() == [0, 0]


@pytest.mark.parametrize("key", ["iscrowd", "ignore", "isCrowd", "is_crowd"])
def test_ways_to_set_an_object_aside(file, key):
    edit_json(file, lambda content: content["annotations"][0].pop("iscrowd"))
    assert read_coco(change_first(file, **{key: 1})).images[1].crowd.tolist() == [True]


def test_a_box_of_two_corners_where_the_file_says_so(file):
    change_first(file, bbox=[10, 20, 40, 50], bbox_mode=0)
    assert read_coco(file).images[1].boxes.tolist() == [[10, 20, 40, 50]]


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"score": 0.4}, "score"),
        ({"num_keypoints": 0}, "num_keypoints"),
        ({"face_kpts": [1]}, "face"),
    ],
)
def test_keys_that_are_not_followed_are_named(file, values, named):
    (warning,) = read_coco(change_first(file, **values)).warnings
    assert named in warning


def test_label_studio_writes_boxes_apart_from_poses(file):
    def change(content):
        content["info"] = {"contributor": "Label Studio"}
        content["categories"] = [{"id": 0, "name": "fish"}, content["categories"][0]]
        poses = [{**row, "category_id": 5, "area": None} for row in content["annotations"][:2]]
        boxes = [(101, [1, 2, 80, 60]), (102, [0, 0, 48, 64]), (102, [48, 0, 48, 64])]
        content["annotations"] = poses + [
            {"image_id": image_id, "category_id": 0, "bbox": box} for image_id, box in boxes
        ]

    labels = read_coco(edit_json(file, change))
    assert labels.images[1].boxes.tolist() == [[1, 2, 81, 62]]
    assert np.isfinite(labels.images[2].keypoints).any(axis=(1, 2)).tolist() == [True, False, False]
    (warning,) = labels.warnings
    assert "2.png has several objects" in warning


def test_published_files_get_no_warning(shared_data):
    for name in ("bee_pose/train.json", "coco/person_keypoints_val2017_tiny50.json"):
        assert read_coco(shared_data / name).warnings == []
