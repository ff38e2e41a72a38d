from dataclasses import replace

import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.derive import derive
from keras_landmarks._tasks.pose.numbering import COCO_FLIP, COCO_NAMES, oks_sigmas
from keras_landmarks._tasks.pose.recipe import PoseRecipe
from keras_landmarks.io.poses.coco import read_coco
from keras_landmarks.io.poses.labels import Skeleton
from tests.pose_data import write_coco


def skeleton(names, flip=None):
    return Skeleton(names, [], ["thing"], [1], [list(range(len(names)))], flip)


def derived(file, **tables):
    labels = read_coco(file)
    return derive(PoseRecipe(data={"path": file}, **tables), labels.skeleton, labels.images)


def derived_for(file, size, side):
    labels = read_coco(file)
    images = [
        replace(image, size=size, boxes=0 * image.boxes + [0, 0, side, side])
        for image in labels.images
    ]
    return derive(PoseRecipe(data={"path": file}), labels.skeleton, images)


def test_only_cocos_person_gets_cocos_sigmas():
    unnamed = [f"point_{index}" for index in range(17)]
    person = oks_sigmas(skeleton(COCO_NAMES))
    assert (person[0], person[-1]) == (0.026, 0.089)
    assert oks_sigmas(skeleton(unnamed, COCO_FLIP)) == person
    assert oks_sigmas(skeleton(unnamed)) == [0.05] * 17


def test_given_values_win_and_must_fit(tmp_path):
    file = write_coco(tmp_path)
    recipe = derived(file, keypoints={"flip": []}, model={"image_size": 192})
    assert (recipe.keypoints.flip, recipe.model.image_size) == ([], 192)
    assert recipe.model.object_size == pytest.approx(2 * derived(file).model.object_size, abs=0.2)
    with pytest.raises(InputError, match="sigmas has 1 entries"):
        derived(file, keypoints={"sigmas": [0.1]})


@pytest.mark.parametrize(("size", "side"), [((6000, 4000), 16), ((3000, 8000), 22)])
def test_small_animals_in_large_images_are_not_shrunk(tmp_path, size, side, capsys):
    recipe = derived_for(write_coco(tmp_path), size, side)
    assert recipe.model.object_size == pytest.approx(side, rel=0.01)
    assert capsys.readouterr().err == ""


def test_the_cap_on_the_size_says_what_it_costs(tmp_path, capsys):
    assert derived_for(write_coco(tmp_path), (16384, 4000), 16).model.object_size == 8
    assert "model.image_size=16384" in capsys.readouterr().err


def test_bees_turn_freely_and_people_stay_upright(shared_data):
    bees = derived(shared_data / "bee_pose" / "train.json")
    people = derived(shared_data / "coco" / "person_keypoints_val2017_tiny50.json")
    assert (bees.keypoints.flip, bees.keypoints.sigmas) == ([0, 1, 2, 4, 3], [0.05] * 5)
    assert (bees.augmentation.rotation, people.augmentation.rotation) == (180, 30)
    assert len(people.model.widths) > len(bees.model.widths)
