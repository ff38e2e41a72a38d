import json
import sys
from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

from keras_landmarks import InputError
from keras_landmarks.models import VoteLandmarker, resnet, unet
from tests.backends import to_numpy
from tests.conftest import skip_unless_required
from tests.layer_check import assert_same, channels_first, every_runtime
from tests.model_check import check_model

# The mean feature that timm 1.0.32 gives at strides 4 to 32: see benchmarks/resnet_parity.py.
TIMM_MEANS = {
    "timm/resnet18.a1_in1k": [2.840349, 1.291506, 0.938391, 0.131184],
    "timm/resnet50.a1_in1k": [0.812940, 1.370346, 0.778181, 0.032334],
}
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]


@pytest.mark.parametrize("grid", [(17, 12), (9, 12, 7)])
def test_any_size_gives_the_stages_asked_for(grid, rng):
    model = resnet((*[None] * len(grid), 2), widths=(4, 6, 8), blocks=(0, 2, 1), stride=(4, 2))
    coarse, fine = model(rng.normal(size=(1, *grid, 2)))
    assert coarse.shape == (1, *[-(-size // 4) for size in grid], 6)
    assert fine.shape == (1, *[-(-size // 2) for size in grid], 4)
    blocks = [layer.name for layer in model.layers if "block" in layer.name]
    assert blocks == ["stage2_block1", "stage2_block2"]


@pytest.mark.parametrize("stem_stride", [1, 4])
def test_serves_as_a_landmarkers_backbone(stem_stride):
    backbone = resnet((None, None, None, 1), widths=(4, 8), blocks=1, stem_stride=stem_stride)
    model = VoteLandmarker(backbone, 2, radius=6)
    assert model.stride == 2 * stem_stride
    assert model(np.zeros((1, 9, 16, 11, 1)))["points"].shape == (1, 2, 3)


@keras.saving.register_keras_serializable("tests")
def mean_squares(wanted, found):
    """One value for each example, which is what Keras weights."""
    return ops.mean((wanted - found) ** 2, tuple(range(1, len(found.shape))))


@pytest.mark.parametrize(
    ("backbone", "grid"),
    [(partial(resnet, blocks=(0, 1)), (7, 6)), (partial(unet, blocks=0), (5, 6, 4))],
)
def test_model_check(backbone, grid, rng, tmp_path):
    def make():
        return backbone((*[None] * len(grid), 2), widths=(4, 4), stride=2 if len(grid) == 3 else 4)

    features = rng.random(make().compute_output_shape((2, *grid, 2)), "float32")
    check_model(make, rng.random((2, *grid, 2), "float32"), features, tmp_path, loss=mean_squares)


@pytest.fixture
def checkpoint(tmp_path, rng):
    """A timm folder with the stem and first stage of a ResNet-18."""
    safetensors = pytest.importorskip("safetensors.numpy")
    units = {("conv1", "bn1"): (3, 7, 7)}
    units |= {
        (f"layer1.{block}.conv{n}", f"layer1.{block}.bn{n}"): (64, 3, 3)
        for block in (0, 1)
        for n in (1, 2)
    }
    arrays = {}
    for (convolution, normalization), shape in units.items():
        arrays[f"{convolution}.weight"] = rng.normal(0, 0.03, (64, *shape))
        for name in ("weight", "bias", "running_mean", "running_var"):
            arrays[f"{normalization}.{name}"] = rng.uniform(0.5, 1, 64)
    folder = tmp_path / "timm"
    folder.mkdir()
    safetensors.save_file(
        {name: x.astype("float32") for name, x in arrays.items()}, folder / "model.safetensors"
    )
    config = {"architecture": "resnet18", "pretrained_cfg": {"mean": MEAN, "std": STD}}
    (folder / "config.json").write_text(json.dumps(config))
    return folder, arrays


def reference_first_stage(image, arrays):
    def windows(x, size, stride, fill=0):
        margins = [(size // 2, size // 2)] * 2 + [(0, 0)]
        padded = np.pad(x, margins, constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (0, 1))[
            ::stride, ::stride
        ]

    def unit(x, prefix, n, stride=1):
        kernel, norm = arrays[f"{prefix}conv{n}.weight"], f"{prefix}bn{n}."
        x = np.tensordot(windows(x, kernel.shape[-1], stride), kernel, [(2, 3, 4), (1, 2, 3)])
        x = (x - arrays[norm + "running_mean"]) / np.sqrt(arrays[norm + "running_var"] + 1e-5)
        return x * arrays[norm + "weight"] + arrays[norm + "bias"]

    x = unit((image / 255 - MEAN) / STD, "", 1, stride=2).clip(0)
    x = windows(x, 3, 2, -np.inf).max((3, 4))
    for prefix in ("layer1.0.", "layer1.1."):
        x = (x + unit(unit(x, prefix, 1).clip(0), prefix, 2)).clip(0)
    return x


def test_a_folder_loads_and_runs_everywhere(checkpoint, rng, tmp_path):
    folder, arrays = checkpoint
    runtimes = every_runtime(resnet(weights=folder, stride=4), tmp_path)
    for size in [(16, 21), (18, 11)]:
        image = rng.uniform(0, 255, (*size, 3))
        for name, runtime in runtimes.items():
            expected = reference_first_stage(image, arrays)[None]
            assert_same(runtime({"images": image[None]}), expected, where=name)


def test_pretrained_weights_ignore_a_global_channels_first(checkpoint, rng):
    folder, arrays = checkpoint
    image = rng.uniform(0, 255, (16, 21, 3))
    with channels_first():
        found = resnet(weights=folder, stride=4).predict_on_batch(image[None])
    assert_same(found, reference_first_stage(image, arrays)[None])


@pytest.mark.parametrize("name", TIMM_MEANS)
def test_agrees_with_timm(name):
    try:
        model = resnet(weights=name, stride=(4, 8, 16, 32))
    except InputError as error:
        skip_unless_required(str(error))
    images = np.random.default_rng(0).uniform(0, 255, (1, 97, 128, 3)).astype("float32")
    means = [np.mean(to_numpy(stage), dtype=float) for stage in model(images)]
    np.testing.assert_allclose(means, TIMM_MEANS[name], atol=1e-5)


@pytest.mark.parametrize("module", ["safetensors.numpy", "huggingface_hub"])
def test_a_missing_package_names_the_extra(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"keras-landmarks\[pretrained\]"):
        resnet(weights="timm/resnet18.a1_in1k")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "[]", "not a timm configuration"),
        ("model.safetensors", "cut short", "model.safetensors cannot be read"),
        ("unrelated.txt", "", "does not match its config.json at layer2.0.conv1"),
    ],
)
def test_a_damaged_folder_is_named(file, content, message, checkpoint):
    folder, _ = checkpoint
    if content is None:
        (folder / file).unlink()
    else:
        (folder / file).write_text(content)
    with pytest.raises(InputError, match=message):
        resnet(weights=folder, stride=8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stride": 16}, r"has strides \[2, 4, 8\]"),
        ({"blocks": (1, 1)}, "Each stage needs"),
        ({"blocks": (1, 0, 1)}, "Only the first stage"),
        ({"stem_stride": 3}, "1, 2, 4 or 8"),
        ({"input_shape": (None, 3)}, "two or three sizes"),
        ({"weights": "timm/resnet18.a1_in1k", "widths": (8,)}, "fixes widths"),
        ({"weights": "timm/resnet18.a1_in1k", "input_shape": (None, None, 1)}, "2D RGB"),
        ({"weights": "imagenet"}, "neither a folder nor a name"),
    ],
)
def test_refuses_bad_arguments(options, message):
    with pytest.raises(InputError, match=message):
        resnet(**options)
