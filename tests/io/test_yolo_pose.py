import numpy as np
import pytest
from PIL import Image

from keras_landmarks._errors import InputError
from keras_landmarks.io.poses.coco import read_coco
from keras_landmarks.io.poses.yolo import read_yolo_pose, yolo_pose_splits
from tests.pose_data import write_coco, write_yolo

ROW = "1 0.5 0.5 0.25 0.5 0.5 0.25 2 0 0 0 0.75 0.5 1"


def with_label(folder, text, **changes):
    file = write_yolo(folder, **changes)
    (folder / "labels" / "train" / "0.txt").write_bytes(text.encode())
    return file


def test_agrees_with_the_same_scenes_in_coco(tmp_path):
    yolo, coco = read_yolo_pose(write_yolo(tmp_path)), read_coco(write_coco(tmp_path))
    assert yolo.skeleton.flip == [0, 2, 1]
    for ours, theirs in zip(yolo.images, coco.images, strict=True):
        for key in ("boxes", "keypoints", "classes", "areas", "size"):
            np.testing.assert_allclose(getattr(ours, key), getattr(theirs, key))


@pytest.mark.parametrize("text", [ROW, f"\ufeff{ROW}\r\n\r\n", ROW.replace(" ", "\t") + " "])
def test_one_row_as_people_save_it(tmp_path, text):
    image = read_yolo_pose(with_label(tmp_path, text)).images[0]
    assert image.boxes.tolist() == [[36, 16, 60, 48]]
    np.testing.assert_equal(image.keypoints, [[[48, 16], [np.nan] * 2, [72, 32]]])


def test_an_upper_case_suffix(tmp_path):
    file = write_yolo(tmp_path)
    (tmp_path / "labels" / "train" / "2.txt").rename(tmp_path / "labels" / "train" / "2.TXT")
    assert len(read_yolo_pose(file).images[2].boxes) == 2


def test_two_values_a_keypoint_and_exif_rotation(tmp_path):
    file = write_yolo(tmp_path, count=0, kpt_shape=[3, 2])
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "images" / "train" / "a.jpg", exif=exif)
    (tmp_path / "labels" / "train" / "a.txt").write_text("0 .5 .5 1 1 .5 .25 0 0 -1 -1")
    (image,) = read_yolo_pose(file).images
    np.testing.assert_equal(image.keypoints, [[[10, 10], [np.nan] * 2, [np.nan] * 2]])


@pytest.mark.parametrize(
    "changes", [{"path": "/nowhere/data"}, {"train": "../images/train"}, {"train": "list.txt"}]
)
def test_ways_to_name_the_images(tmp_path, changes):
    (tmp_path / "list.txt").write_text("./images/train/1.png\n\nimages\\train\\2.png\n")
    images = read_yolo_pose(write_yolo(tmp_path, **changes)).images
    assert [len(image.boxes) for image in images[-2:]] == [1, 2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROW + " 0.1 0.1 2", r"17 values where kpt_shape \[3, 3\] needs 14"),
        (ROW.replace(".", ","), "decimal points"),
        ("2" + ROW[1:], "class 2"),
        (ROW.replace("0.75", "72"), "fractions"),
    ],
)
def test_faults_name_the_file_the_line_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"0.txt.*line 2 .*{cause}"):
        read_yolo_pose(with_label(tmp_path, f"{ROW}\n{text}"))


def test_an_image_without_labels_is_empty_but_labels_need_their_image(tmp_path):
    file = write_yolo(tmp_path)
    (tmp_path / "labels" / "train" / "1.txt").unlink()
    assert "1 images have no label file" in read_yolo_pose(file).warnings[0]
    (tmp_path / "images" / "train" / "2.png").unlink()
    with pytest.raises(InputError, match=r"2\.txt has labels for an image that is missing"):
        read_yolo_pose(file)


@pytest.mark.parametrize("name", ["yolov8_pose", "yolov8_pose_two_values_per_point"])
def test_real_files(shared_data, name):
    (image,) = read_yolo_pose(shared_data / "formats" / "yolo_pose" / name / "data.yaml").images
    expected = np.array([[[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]]) * image.size[::-1]
    np.testing.assert_allclose(image.keypoints, expected)


@pytest.mark.parametrize("unseen", ["0 0 0.0137", "0.4 0.6 0.21", "0 0 0.8", "0 0 2", "-1 -1 1"])
def test_a_confidence_or_a_placeholder_is_not_the_corner(tmp_path, unseen):
    labels = read_yolo_pose(with_label(tmp_path, f"1 .5 .5 .25 .5 .5 .25 0.97 {unseen} .75 .5 1"))
    np.testing.assert_equal(labels.images[0].keypoints, [[[48, 16], [np.nan] * 2, [72, 32]]])
    assert all("line 1 of" in warning for warning in labels.warnings) and labels.warnings


@pytest.mark.parametrize("again", [ROW, ROW.replace("0.5 ", "0.500000 ")])
def test_a_row_written_twice_counts_once(tmp_path, again):
    labels = read_yolo_pose(with_label(tmp_path, f"{ROW}\n0{ROW[1:]}\n{again}"))
    assert labels.images[0].classes.tolist() == [1, 0]
    (warning,) = labels.warnings
    assert warning.startswith("line 3 of") and "0.txt repeats" in warning


def test_a_box_without_a_size_takes_that_of_the_others(tmp_path):
    images = read_yolo_pose(with_label(tmp_path, "0 .5 .5 0 0 .5 .5 2 0 0 0 0 0 0")).images
    assert images[0].areas[0] == pytest.approx(images[2].areas.mean(), rel=0.15)


@pytest.mark.parametrize("start", ["data/", "/home/ann/set/", "C:\\labelling\\set\\", "./"])
def test_lists_that_start_in_the_folders_of_another_machine(tmp_path, start):
    file = write_yolo(tmp_path, train="train.txt", path=".")
    (tmp_path / "train.txt").write_text(f"{start}images/train/2.png\n{start}images/train/1.png")
    assert [len(image.boxes) for image in read_yolo_pose(file).images] == [2, 1]


def test_a_missing_split_is_not_taken_for_the_folder_of_another(tmp_path):
    file = write_yolo(tmp_path, train="/content/set/images/train", val="/content/valid/images")
    assert len(read_yolo_pose(file).images) == 3
    with pytest.raises(InputError, match="valid/images does not exist"):
        read_yolo_pose(file, split="val")


@pytest.mark.parametrize("key", ["validation", "valid", "Validation"])
def test_other_names_of_the_val_split(tmp_path, key):
    file = write_yolo(tmp_path, train=None, Train="images/train", **{key: "images/train"})
    assert yolo_pose_splits(file) == ["train", "val"]
    assert len(read_yolo_pose(file, split="val").images) == 3


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"minival": "minival.txt"}, "'minival' is not train, val or test"),
        ({"val": "images/train", "validation": "other"}, "'validation' is not used"),
        ({"nc": 5}, "nc is 5"),
        ({"channels": 10}, "channels is 10"),
    ],
)
def test_keys_that_are_not_followed_are_named(tmp_path, changes, named):
    (warning,) = read_yolo_pose(write_yolo(tmp_path, **changes)).warnings
    assert named in warning


def test_classes_with_their_own_keypoint_names(tmp_path):
    file = write_yolo(tmp_path, count=1, kpt_names={0: list("abc"), 1: list("ca")}, flip_idx=None)
    label = tmp_path / "labels" / "train" / "0.txt"
    label.write_text("1 .5 .5 1 1 .5 .25 2 .75 .5 2 0 0 0")
    labels = read_yolo_pose(file)
    assert labels.skeleton.class_keypoints == [[0, 1, 2], [2, 0]]
    np.testing.assert_equal(labels.images[0].keypoints, [[[72, 32], [np.nan] * 2, [48, 16]]])
    label.write_text(ROW)
    with pytest.raises(InputError, match="more keypoints than kpt_names"):
        read_yolo_pose(file)


@pytest.mark.parametrize(("shape", "first"), [([17, 3], 0.026), ([17, 2], 1 / 17)])
def test_ultralytics_gives_17_keypoints_of_three_values_cocos_sigmas(tmp_path, shape, first):
    file = write_yolo(tmp_path, count=1, kpt_shape=shape, flip_idx=None)
    assert read_yolo_pose(file).yolo_sigmas[0] == first


def test_an_image_of_another_format_is_not_passed_over(tmp_path):
    file = write_yolo(tmp_path)
    (tmp_path / "images" / "train" / "phone.HEIC").touch()
    with pytest.raises(InputError, match=r"phone\.HEIC is in a format"):
        read_yolo_pose(file)
