import shutil
from dataclasses import replace

import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.image_ids import coco_identity
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io import read_coco
from tests.pose_data import NAMES, edit_json, write_coco


def shifted(file, by):
    def change(coco):
        for row in coco["images"]:
            row["id"] += by
        for row in coco["annotations"]:
            row["image_id"] += by

    return edit_json(file, change)


def ids(folder, skeleton, **options):
    data = PoseData(path=folder, **options)
    return [coco_identity(image, data, skeleton)[0] for image in sorted(folder.glob("*.png"))]


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("labels.json", "."),
        ("valid/_annotations.coco.json", "valid"),
        ("annotations/person_keypoints_default.json", "images/default"),
        ("result.json", "images"),
    ],
)
def test_the_coco_file_beside_the_images_gives_their_ids(tmp_path, name, images):
    file = write_coco(tmp_path / "made")
    skeleton, moved = read_coco(file).skeleton, tmp_path / "set" / name
    shutil.copytree(tmp_path / "made" / "images" / "train", tmp_path / "set" / images)
    moved.parent.mkdir(exist_ok=True)
    file.rename(moved)
    (moved.parent / "broken.json").write_text('{"images": [{"keypoints"')
    assert ids(tmp_path / "set" / images, skeleton) == [100, 101, 102]
    shifted(moved, -99)
    assert ids(tmp_path / "set" / images, skeleton) == [1, 2, 3]


def test_names_that_two_splits_share_are_told_apart(tmp_path):
    skeleton = read_coco(write_coco(tmp_path)).skeleton
    shifted(write_coco(tmp_path, "val"), 100)
    shutil.copytree(tmp_path / "images" / "val", tmp_path / "new")
    assert ids(tmp_path / "images" / "val", skeleton) == [200, 201, 202]
    assert ids(tmp_path / "new", skeleton) == [0, 1, 2]
    assert ids(tmp_path / "new", skeleton, image_ids=tmp_path / "train.json") == [100, 101, 102]


def test_an_unlisted_image_does_not_take_the_id_of_a_listed_one(tmp_path):
    file, folder = write_coco(tmp_path), tmp_path / "images" / "train"
    shutil.copy(folder / "0.png", folder / "101.png")
    assert ids(folder, read_coco(file).skeleton) == [100, 101, "101.png", 102]
    with pytest.raises(InputError, match=r"lists 0 images named 101\.png"):
        ids(folder, read_coco(file).skeleton, image_ids=file)


def test_two_files_that_disagree_are_named_once(tmp_path, capsys):
    file = write_coco(tmp_path).rename(tmp_path / "a_train.json")
    shifted(shutil.copy(file, tmp_path / "b_train.json"), 5)
    assert ids(tmp_path / "images" / "train", read_coco(file).skeleton) == [100, 101, 102]
    assert capsys.readouterr().err.count("b_train.json has other ids") == 1


def test_categories_and_keypoints_are_numbered_as_in_the_file(tmp_path):
    labels = read_coco(write_coco(tmp_path))
    model = replace(
        labels.skeleton,
        keypoint_names=NAMES[::-1],
        class_names=["grey", "dark", "bright"],
        category_ids=[5, 6, 7],
        class_keypoints=[[0, 1, 2]] * 3,
    )
    _, numbering = coco_identity(labels.images[0].path, PoseData(path=tmp_path), model)
    assert numbering.category_ids == [8, 7, 5]
    assert numbering.class_keypoints[1:] == [[2, 1, 0]] * 2
