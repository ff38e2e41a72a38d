import numpy as np
import pytest
import tifffile
from PIL import Image

from keras_landmarks._tasks.pixels import folders
from keras_landmarks._tasks.pixels.checks import survey
from keras_landmarks._tasks.pixels.masks.coding import UNLABELLED, Coding, read_mask
from keras_landmarks._tasks.pixels.recipe import PixelData
from tests.tasks import PIXELS


def squares(values):
    """A separate square for each value."""
    cells = np.zeros(100, "uint16")
    cells[: len(values)] = values
    return np.kron(cells.reshape(10, 10), np.pad(np.ones((2, 2), "uint16"), 1))


def write(root, masks, image_folder="images", mask_folder="labels", ending=".png"):
    for folder in (image_folder, mask_folder):
        (root / folder).mkdir(parents=True)
    for index, mask in enumerate(masks):
        Image.new("L", (40, 40)).save(root / image_folder / f"cell{index}.png")
        Image.fromarray(mask).save(root / mask_folder / f"cell{index}{ending}")
    return root


def messages(root, **options):
    return "\n".join(map(str, PIXELS.check(PixelData(path=root, **options))))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([[255, 255], [255], []], Coding("classes")),
        ([[255], [1]], Coding("classes")),
        ([[1, 1, 2, 2], [1, 2, 2, 7]], Coding("classes", [0, 1, 2, 7])),
        ([range(1, 40), range(1, 9)], Coding("instances")),
        ([range(1000, 1040), range(2000, 2005)], Coding("instances")),
    ],
)
def test_masks_that_leave_no_doubt(values, expected, tmp_path):
    write(tmp_path, [squares(list(row)) for row in values])
    found = survey(PixelData(path=tmp_path))
    assert (found.coding, found.findings) == (expected, [])


@pytest.mark.parametrize("values", [[[1, 2, 3], [1, 2]], [range(1, 25)] * 3, [[1], [2]]])
def test_ambiguous_masks_are_refused_until_the_option_says(values, tmp_path):
    write(tmp_path, [squares(list(row)) for row in values])
    assert "ambiguous" in messages(tmp_path) and "--masks classes or --masks instances" in messages(
        tmp_path
    )
    for kind, classes in [("instances", 2), ("classes", 1 + max(map(max, values)))]:
        assert survey(PixelData(path=tmp_path, masks=kind)).coding.num_classes == classes


def test_colours_are_classes_and_transparency_is_background(tmp_path):
    colours = np.uint8([[9, 9, 9, 0], [255, 0, 0, 255], [0, 0, 255, 255]])
    write(tmp_path, [colours[squares([1, 1, 2, 2])]])
    assert survey(PixelData(path=tmp_path)).coding.values == [0, 0x0000FF, 0xFF0000]


@pytest.mark.parametrize(
    ("images", "masks", "ending"),
    [
        ("Images", "Masks", "_mask.TIF"),
        ("train/images", "train/masks", ".png"),
        ("images/train", "labels/train", "_labels.png"),
    ],
)
def test_folder_layouts(images, masks, ending, tmp_path):
    write(tmp_path, [squares([1])] * 2, images, masks, ending)
    assert PIXELS.recognises(tmp_path) and not messages(tmp_path)


def test_val_is_scored_but_never_trained_on(tmp_path):
    write(tmp_path / "val", [squares([1])])
    assert "holds no images with masks" in messages(tmp_path)
    write(tmp_path / "train", [squares([1])])
    for splits in (folders.TRAIN, folders.VAL):
        (pair,), _ = folders.find_pairs(tmp_path, splits)
        assert pair.image.parent.parent.name == splits[0]


def test_text_labels_are_another_tasks(tmp_path):
    write(tmp_path, [])
    (tmp_path / "labels" / "a.txt").touch()
    assert not PIXELS.recognises(tmp_path)


def test_every_fault_is_named_at_once(tmp_path):
    write(tmp_path, [squares([1]), squares([1])[:30], squares([1]), squares([1]), squares([1])])
    (tmp_path / "labels/cell2.png").unlink()
    (tmp_path / "images/cell3.png").write_text("no image")
    (tmp_path / "labels/cell4.png").unlink()
    Image.new("L", (40, 40)).save(tmp_path / "labels/cell4.jpg")
    for part in (
        "cell1.png has the size 40 x 30",
        "cell2.png: has no mask",
        "cell3.png is damaged",
        "cell4.jpg is a JPEG",
    ):
        assert part in messages(tmp_path)


def test_masks_with_nothing_marked_are_refused(tmp_path):
    assert "nothing is marked" in messages(write(tmp_path, [squares([])] * 2))


@pytest.mark.parametrize("folder", ["nuclei", "nuclei/train"])
def test_the_nuclei_data_is_read_as_it_is(folder, shared_data):
    pairs, findings = folders.find_pairs(shared_data / folder, folders.TRAIN)
    assert (len(pairs), findings) == (158, [])


def test_the_nuclei_masks_are_instances(shared_data):
    found = survey(PixelData(path=shared_data / "nuclei"))
    assert found.coding == Coding("instances")
    assert ["separate regions under the id 39" in x.message for x in found.findings] == [True]


def surveyed(root, **options):
    """The coding and each mask's classes, of a data set about which `check` has nothing to say."""
    found = survey(PixelData(path=root, **options))
    assert found.findings == []
    return found.coding, [found.coding.classes(read_mask(pair)) for pair in found.pairs]


def blobs(outline=255, values=(1, 2), dtype="uint8"):
    mask = np.zeros((40, 40), dtype)
    for index, value in enumerate(values):
        mask[4 + 18 * index : 18 + 18 * index, 8:24] = outline
        mask[6 + 18 * index : 16 + 18 * index, 10:22] = value
    return mask


def strokes(kind):
    mask = np.zeros((40, 40), "uint8")
    if kind == "straight":
        mask[5, 4:30], mask[20:28, 20] = 1, 2
    elif kind == "short":
        mask[5:7, 4:10], mask[20:30, 20:23] = 1, 2
    elif kind == "dots":
        mask[2:20:5, ::7], mask[25::5, ::9] = 1, 2
    else:
        mask[np.abs(np.hypot(*np.mgrid[-20:20, -20:20]) - 14) < 1] = 1
        mask[range(16, 22), range(16, 22)], mask[36:38, 2:9] = 2, 3
    return mask


@pytest.mark.parametrize("kind", ["straight", "curved", "short", "dots"])
def test_scribbles_are_asked_about(kind, tmp_path):
    mask = strokes(kind)
    write(tmp_path, [mask, mask.T])
    assert "look like scribbles" in messages(tmp_path) and "--masks scribbles" in messages(tmp_path)
    coding, classes = surveyed(tmp_path, masks="scribbles")
    assert coding.values == list(range(1, mask.max() + 1))
    np.testing.assert_array_equal(classes[0], mask.astype(int) - 1)
    np.testing.assert_array_equal(surveyed(tmp_path, masks="classes")[1][0], mask)


def test_thin_vessels_of_one_class_are_no_scribbles(tmp_path):
    assert surveyed(write(tmp_path, [strokes("curved").clip(0, 1)]))[0] == Coding("classes")


def test_a_mask_without_a_stroke_is_skipped(tmp_path):
    write(tmp_path, [strokes("straight"), 0 * strokes("straight")])
    found = survey(PixelData(path=tmp_path, masks="scribbles"))
    assert len(found.pairs) == 1 and "cell1.png: labels no pixel" in str(found.findings[0])


@pytest.mark.parametrize(
    ("masks", "values", "void"),
    [
        ([blobs()] * 2, [0, 1, 2], 255),
        ([blobs(values=[15]), blobs(values=[7, 15])], [0, 7, 15], 255),
        ([blobs(values=[1, 1])], None, 255),
        ([blobs(65535, dtype="uint16")], [0, 1, 2], 65535),
    ],
)
def test_outlines_of_255_are_void(masks, values, void, tmp_path, capsys):
    coding, classes = surveyed(write(tmp_path, masks))
    assert coding == Coding("classes", values, void)
    np.testing.assert_array_equal(classes[0] == UNLABELLED, masks[0] == void)
    assert f"{void} is void" in capsys.readouterr().err
    assert surveyed(tmp_path, masks="classes", unlabelled="none")[0].values[-1] == void


def test_255_among_spread_greys_is_a_class(tmp_path):
    write(tmp_path, [squares([128, 128, 255, 255])])
    assert surveyed(tmp_path)[0] == Coding("classes", [0, 128, 255])


def test_numbered_objects_with_void_outlines_are_still_asked_about(tmp_path):
    assert "ambiguous" in messages(write(tmp_path, [blobs(), blobs(values=[1])]))
    assert surveyed(tmp_path, masks="instances")[0] == Coding("instances", None, 255)


def test_a_negative_value_is_named(tmp_path):
    write(tmp_path, [blobs(-1, [1, 1], "int32")], ending=".tif")
    assert "--unlabelled=-1" in messages(tmp_path)
    assert surveyed(tmp_path, unlabelled="-1")[0] == Coding("classes", None, -1)


@pytest.mark.parametrize("kind", ["resized", "compressed", "rippled", "fractions", "planes"])
def test_values_that_are_no_classes_are_named(kind, tmp_path):
    disc = Image.fromarray(np.uint8(255) * (np.hypot(*np.mgrid[-20:20, -20:20]) < 11))
    path = write(tmp_path, [np.array(disc)], ending=".tif") / "labels" / "cell0.tif"
    if kind == "resized":
        disc.resize((27, 27), Image.Resampling.NEAREST).resize((40, 40)).save(path)
    elif kind == "compressed":
        disc.save(path, compression="jpeg")
    elif kind == "rippled":
        disc.save(path, compression="jpeg", quality=100)
    elif kind == "fractions":
        tifffile.imwrite(path, np.array(disc) / 300)
    else:
        tifffile.imwrite(path, np.array([disc, ~np.array(disc)]))
    cause = {"fractions": "probabilities", "planes": "has 2 planes"}.get(kind, "soft edges")
    assert cause in messages(tmp_path) and messages(tmp_path).count("error") == 1


def test_colours_decide_where_files_store_them_differently(tmp_path):
    colours = np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 255]])
    both, white = squares([1, 1, 2, 2]), squares([2, 2])
    write(tmp_path, [colours[both], colours[white], colours[white][..., 0], colours[both]])
    reordered = Image.fromarray(np.uint8(2 - both))
    reordered.putpalette(colours[::-1].tobytes())
    reordered.save(tmp_path / "labels" / "cell3.png")
    np.testing.assert_array_equal(surveyed(tmp_path)[1], [both, white, white, both])


def test_palettes_in_another_order_are_read_by_colour(tmp_path):
    mask = squares([1, 1]).astype("uint8")
    write(tmp_path, [mask] * 2)
    for index, greys in enumerate([(0, 255), (255, 0)]):
        image = Image.fromarray(mask ^ index)
        image.putpalette(np.uint8(greys).repeat(3).tobytes())
        image.save(tmp_path / "labels" / f"cell{index}.png")
    np.testing.assert_array_equal(surveyed(tmp_path)[1], [mask, mask])


def test_a_background_that_is_not_the_lowest_value(tmp_path):
    mask = squares([1, 1, 2, 2])
    on_paper = np.uint8([[255, 255, 255], [0, 0, 255], [255, 0, 0]])[mask]
    np.testing.assert_array_equal(surveyed(write(tmp_path / "a", [on_paper]))[1][0], mask)
    write(tmp_path / "b", [np.uint8(255) * (mask == 0)])
    assert "--background 255" in messages(tmp_path / "b")
    np.testing.assert_array_equal(surveyed(tmp_path / "b", background="255")[1][0], mask > 0)


def test_black_paint_on_a_transparent_layer_is_an_object(tmp_path):
    mask = squares([1, 1])
    write(tmp_path, [np.uint8([[0, 0, 0, 0], [0, 0, 0, 255]])[mask]])
    np.testing.assert_array_equal(surveyed(tmp_path)[1][0], mask)


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_that_fits_the_stored_pixels_of_a_turned_image(orientation, tmp_path):
    mask = blobs(0, [255])
    exif = Image.Exif()
    exif[274] = orientation
    write(tmp_path, [mask])
    Image.fromarray(mask // 2 + 9).save(tmp_path / "images" / "cell0.png", exif=exif)
    assert "fits the stored pixels" in messages(tmp_path)
    upright = np.rot90(mask, {3: 2, 6: -1}[orientation])
    Image.fromarray(upright).save(tmp_path / "labels" / "cell0.png")
    assert not messages(tmp_path)


def test_images_with_other_channels_than_the_rest_are_named(tmp_path):
    write(tmp_path, [squares([1])] * 2)
    (tmp_path / "images" / "cell1.png").unlink()
    tifffile.imwrite(tmp_path / "images" / "cell1.tif", np.zeros((5, 40, 40), "uint8"))
    assert "has 5 channels, but cell0.png has 1" in messages(tmp_path)
    assert "5 pages for one mask" in messages(tmp_path)


def test_results_are_no_inputs(tmp_path):
    write(tmp_path, [squares([1])])
    for name in ("cell0_labels.png", "cell0_overlay.png"):
        (tmp_path / name).touch()
    assert PIXELS.find_inputs(tmp_path) == [tmp_path / "images" / "cell0.png"]
    (tmp_path / "bottle_labels.png").touch()
    assert PIXELS.find_inputs(tmp_path) == [tmp_path / "bottle_labels.png"]
