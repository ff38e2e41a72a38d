"""NMS among PyTorch's own modules and tensors."""

import keras
import numpy as np
import pytest

from keras_landmarks.layers import YoloPoseNMS
from tests.backends import BACKEND
from tests.layer_check import assert_same
from tests.nms_reference import as_yolo, coarse_candidates, reference_nms

if BACKEND == "torch":
    import torch

    from keras_landmarks._backend.torch import nms

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="is about PyTorch")


def test_follows_a_yolo_network_inside_a_torch_module():
    class Detector(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head, self.nms = torch.nn.Conv2d(3, 11, 8, 8), YoloPoseNMS(2, score_threshold=0.5)

        def network(self, images):
            boxes, scores, keypoints = self.head(images).flatten(2).split([4, 1, 6], 1)
            return torch.cat([20 * boxes.sigmoid(), scores.sigmoid(), keypoints], 1)

        def forward(self, images):
            return self.nms(self.network(images))

    torch.manual_seed(0)
    detector, images, seen = Detector(), torch.randn(2, 3, 64, 48), []
    detector.nms.register_forward_hook(lambda *arguments: seen.append(arguments[2]))
    rows = detector.network(images).detach().numpy().transpose(0, 2, 1)
    centres, sizes, scores, keypoints = np.split(rows, [2, 4, 5], 2)
    boxes = np.dstack([centres - sizes / 2, centres + sizes / 2])
    expected = reference_nms(boxes, scores, keypoints.reshape(2, -1, 2, 3), score_threshold=0.5)
    assert expected["num_detections"].min() > 1
    for mode in (torch.inference_mode, torch.no_grad, torch.enable_grad):
        with mode():
            found = detector(images)
        assert all(isinstance(x, torch.Tensor) for x in found.values())
        assert_same(found, expected, 0)
    assert len(seen) == 3
    found["keypoints"].sum().backward()
    assert detector.head.bias.grad.tolist() == [0] * 5 + [expected["num_detections"].sum()] * 6


@pytest.mark.parametrize("per_check", [1, 8], ids=["cpu", "accelerator"])
@pytest.mark.parametrize(
    "options",
    [{}, {"classes": [0, 2], "max_detections": 6}, {"metric": "oks", "sigmas": [0.1, 0.3]}],
)
def test_tensors_give_what_numpy_views_give(rng, monkeypatch, per_check, options):
    """A tensor that needs a gradient stays a tensor, as one on a GPU does."""
    monkeypatch.setattr(nms, "_iterations_per_check", lambda device: per_check)
    layer = YoloPoseNMS(2, num_classes=3, normalized_to=1, **options)
    case = coarse_candidates(rng, 3, 40, 3)
    raw, limits = torch.tensor(as_yolo(*case)), {"iou_threshold": torch.tensor([0.1, 0.5, 0.3])}
    by_numpy = layer(raw, **limits)
    by_torch = layer(raw.requires_grad_(), **limits)
    assert by_torch["boxes"].requires_grad
    assert_same(by_torch, by_numpy, 0)
    assert [x.dtype for x in by_torch.values()] == [x.dtype for x in by_numpy.values()]
    assert_same(layer(raw), reference_nms(*case, **options), 0)


def test_stays_on_the_device_of_its_input(rng):
    """Keras's default device is a GPU wherever there is one. "meta" stands in for it."""
    case = coarse_candidates(rng, 2, 9)
    raw, layer = torch.tensor(as_yolo(*case), requires_grad=True), YoloPoseNMS(2)
    with keras.device("meta"):
        found = layer(raw)
    assert_same(found, reference_nms(*case), 0)
