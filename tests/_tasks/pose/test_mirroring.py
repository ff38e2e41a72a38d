from dataclasses import replace

import pytest

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.mirroring import mirroring
from keras_landmarks._tasks.pose.numbering import COCO_FLIP, COCO_NAMES
from keras_landmarks.io import Skeleton, read_yolo_pose
from tests.pose_data import write_yolo


def skeleton(names, flip=None):
    names = names.split()
    return Skeleton(names, [], ["thing"], [1], [list(range(len(names)))], flip)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("left_ear right_ear LF_paw RF_paw", [1, 0, 3, 2]),
        ("left_ear right_ear paw_FL paw_HL paw_FR paw_HR", [1, 0, 4, 5, 2, 3]),
        ("wheel_fl wheel_fr wheel_rl wheel_rr", [1, 0, 3, 2]),
        ("nose lear rear LeftEye right-eye", [0, 2, 1, 4, 3]),
        ("left_ear right_ear flpaw frpaw", [1, 0, 3, 2]),
        ("snout leftear rightear tailbase tailtip", [0, 2, 1, 3, 4]),
        ("tail RAnt LAnt", [0, 2, 1]),
        ("forelegL1 forelegL2 forelegR1 forelegR2", [2, 3, 0, 1]),
        ("leftear rightear bright_spot", [1, 0, 2]),
        ("Ohr_links Ohr_rechts 左手 右手", [1, 0, 3, 2]),
        ("ear_l ear_r spine1 spine2 tail_base tail_tip upper_lip lower_lip", [1, 0, *range(2, 8)]),
        (" ".join(COCO_NAMES), COCO_FLIP),
    ],
)
def test_names_give_the_table(names, expected):
    assert mirroring(skeleton(names)) == (expected, "")
    assert mirroring(skeleton(names, expected)) == (expected, "")


@pytest.mark.parametrize(
    "names",
    [
        "ear1 ear2",
        "left_eye right_eye left_paw",
        "left_ear right_ear LF_paw",
        "left_ear right_ear paw1 paw2",
        "left_ear right_ear tassu_vasen tassu_oikea",
        "left_ear right_ear 3 4",
        "left_ear right_ear Nearknee Offknee",
        "left_ear right_ear forepawa forepawb",
        "left_ear right_ear OS OD",
    ],
)
def test_names_that_leave_a_doubt_mirror_nothing(names):
    flip, warning = mirroring(skeleton(names))
    assert flip == [] and "No mirroring" in warning and "keypoints.flip" in warning


@pytest.mark.parametrize(
    ("names", "wrong", "used"),
    [
        ("left_ear right_ear LF_paw RF_paw", [1, 0, 2, 3], [1, 0, 3, 2]),
        ("left_ear right_ear LF_paw RF_paw", [0, 1, 2, 3], [1, 0, 3, 2]),
        ("left_ear right_ear left_paw right_paw", [3, 2, 1, 0], [1, 0, 3, 2]),
        ("nose tail_base left_ear right_ear", [1, 0, 3, 2], [0, 1, 3, 2]),
        ("nose left_paw", [0, 1], []),
    ],
)
def test_a_table_that_the_names_contradict_is_not_used(names, wrong, used):
    for source, (flip, warning) in (
        ("flip_idx", mirroring(skeleton(names, wrong))),
        ("keypoints.flip", mirroring(skeleton(names), asked=wrong)),
    ):
        assert flip == used and f"{wrong} of {source} is not used" in warning


@pytest.mark.parametrize(
    ("names", "flip"),
    [("ear1 ear2", [1, 0]), ("left_ear rigth_ear", [1, 0]), ("L1 L2 L3", [0, 1, 2]), ("l r", [])],
)
def test_a_recipe_settles_what_the_names_leave_open(names, flip):
    assert mirroring(skeleton(names), asked=flip) == (flip, "")


@pytest.mark.parametrize(("flip", "cause"), [([1, 0], "2 entries"), ([1, 2, 0], "undo itself")])
def test_a_recipes_table_must_be_one(flip, cause):
    with pytest.raises(InputError, match=cause):
        mirroring(skeleton("a b c"), asked=flip)


@pytest.mark.parametrize(
    ("classes", "own"), [(["left_hand", "right_hand"], [0, 1]), (["whole", "half"], [0])]
)
def test_a_mirror_must_keep_an_object_in_its_class(classes, own):
    two = Skeleton(["left_edge", "right_edge"], [], classes, [1, 2], [[0, 1], own], [1, 0])
    flip, warning = mirroring(two)
    assert flip == [] and "the class" in warning


def test_a_table_that_swaps_nothing_is_checked_against_the_shapes(tmp_path):
    labels = read_yolo_pose(write_yolo(tmp_path, flip_idx=[0, 1, 2]))
    one_way = labels.images * 10
    both_ways = one_way + [replace(one, keypoints=one.keypoints * [-1, 1]) for one in one_way]
    for images in (one_way, one_way * 4 + both_ways):
        flip, warning = mirroring(labels.skeleton, images)
        assert flip == [] and "handedness" in warning
    assert mirroring(labels.skeleton, labels.images * 4) == ([0, 1, 2], "")
    assert mirroring(labels.skeleton, both_ways) == ([0, 1, 2], "")
    assert mirroring(labels.skeleton, one_way, asked=[0, 1, 2]) == ([0, 1, 2], "")
