"""The manual's Python runs, its links lead somewhere, and its API reference is current."""

import functools
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from docs import build_api
from keras_landmarks.data import make_phantom
from keras_landmarks.io import write_landmarks, write_scan
from tests.drawn_specimens import draw_specimen
from tests.pose_data import edit_json, write_coco

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/*/*.md"))]


def readme():
    shapes = {"boxes": (1, 9, 4), "scores": (1, 9, 2), "keypoints": (1, 9, 5, 3)}
    shapes |= {"probabilities": (1, 4, 5, 6, 1), "offsets": (1, 4, 5, 6, 3), "images": (1, 5, 6, 3)}
    return {name: np.ones(shape, "float32") for name, shape in shapes.items()}


def scan_files():
    scan, landmarks = make_phantom(0, size_mm=20)
    for name in ("skull.nii.gz", "micro_ct.nii.gz"):
        write_scan(name, scan)
    write_landmarks("skull.fcsv", landmarks)
    return {}


def photographs():
    shutil.copytree(ROOT / "tests/frozen/format_2/runs/photographs/run", "runs/wings")
    Image.fromarray(draw_specimen(0)[0]).save("wing.png")
    return {}


def yolo_network():
    stack = [keras.layers.Conv2D(56, 64, 64), keras.layers.Reshape((100, 56))]
    return {"network": keras.Sequential([*stack, keras.layers.Permute((2, 1))])}


def poses():
    def five_keypoints(content):
        content["categories"] = [{"id": 1, "name": "bee", "keypoints": list("abcde")}]
        for annotation in content["annotations"]:
            annotation["keypoints"] += [0] * 6
            annotation["category_id"] = 1

    edit_json(write_coco(Path()), five_keypoints)
    labels = {"boxes": [[[2.0, 2, 30, 30]]], "keypoints": np.full((1, 1, 5, 2), 9, "float32")}
    images = np.zeros((1, 40, 40, 3), "uint8")
    return {"images": images, "dataset": tf.data.Dataset.from_tensors((images, labels))}


def instances():
    return {
        "volumes": np.ones((2, 8, 6, 7, 1), "float32"),
        "label_maps": np.ones((2, 8, 6, 7), int),
    }


def votes():
    return {
        "scans": np.ones((1, 70, 70, 70, 1), "float32"),
        "true_heatmaps": np.ones((1, 70, 70, 70, 3), "float32"),
        "volumes": np.ones((1, 12, 10, 8, 1), "float32"),
        "points_3d": np.full((1, 5, 3), 4.0),
        "images": np.ones((1, 12, 10, 1), "float32"),
        "points": np.full((1, 5, 2), 4.0),
    }


#: Page -> what its examples take as given. The tests of exports and servers run their own pages.
GIVEN = {
    "README.md": readme,
    "docs/backbones.md": dict,
    "docs/backends.md": dict,
    "docs/files.md": scan_files,
    "docs/instances.md": instances,
    "docs/nms.md": yolo_network,
    "docs/patches.md": dict,
    "docs/photographs.md": photographs,
    "docs/pose.md": poses,
    "docs/scans.md": scan_files,
    "docs/votes.md": votes,
}


@pytest.mark.parametrize("page", GIVEN)
def test_a_pages_python_runs(page, tmp_path, monkeypatch):
    fit = keras.Model.fit

    @functools.wraps(fit)
    def one_step(model, data, labels=None, *_, **__):
        data = data.take(1) if labels is None else data
        assert np.isfinite(fit(model, data, labels, verbose=0).history["loss"][0])

    monkeypatch.setattr(keras.Model, "fit", one_step)
    monkeypatch.chdir(tmp_path)
    names = GIVEN[page]()
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"))
    assert blocks
    for block in blocks:
        # test_resnet.py has the downloads, and the layers' tests have the PyTorch modules.
        if "timm/" not in block and "import torch" not in block:
            exec(compile(block, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]


def test_the_api_reference_is_current():
    assert build_api.PAGE.read_text(encoding="utf-8") == build_api.build(), (
        "Run python docs/build_api.py"
    )
