import logging
from pathlib import Path

import keras
import numpy as np
import pytest

from keras_landmarks._geometry.affines import mm_to_index
from keras_landmarks._ops.phantoms import draw_phantom
from keras_landmarks.layers import VoteAggregation3D
from keras_landmarks.models import Anatomy, ScanLandmarker, VoteLandmarker, unet
from tests.backends import BACKEND, to_numpy
from tests.layer_check import assert_same, channels_first
from tests.model_check import check_model
from tests.spoilt_scans import batch_of

STORED = Path(__file__).parents[1] / "frozen" / "format_1" / "runs" / "landmarks"
SCANS = [draw_phantom(seed, spacing=1.5) for seed in (204, 205)]

only_on_jax = pytest.mark.skipif(BACKEND != "jax", reason="Only JAX compiles the search's steps.")


def small_model():
    anatomy = Anatomy(
        names=list("abcdef"),
        mean_shape=SCANS[0].points_mm - SCANS[0].points_mm.mean(0),
        shape_spread_mm=1,
        coarse_spacing_mm=3.5,
        fine_spacing_mm=1.5,
        coarse_size=16,
        fine_size=8,
        pose="as_scanned",
    )
    stages = [
        VoteLandmarker(unet(widths=(4,), blocks=(0,), stride=2), 6, radius=4) for _ in range(2)
    ]
    return ScanLandmarker(*stages, anatomy, metadata={"site": "A"})


@pytest.fixture(scope="module")
def stored():
    with channels_first():
        return keras.saving.load_model(STORED / "run" / "model.keras")


def stored_arrays(kind):
    with np.load(STORED / "expected.npz") as file:
        return {key.removeprefix(kind): file[key] for key in file if key.startswith(kind)}


def test_it_has_the_habits_of_a_keras_model(tmp_path):
    points = np.array([mm_to_index(scan.points_mm, scan.affine) for scan in SCANS], "float32")
    check_model(small_model, batch_of(*SCANS), {"points": points}, tmp_path)


def test_a_stored_model_gives_its_outputs_even_under_channels_first(stored):
    assert any(isinstance(layer, VoteAggregation3D) for layer in stored._flatten_layers())
    with channels_first():
        found = stored.predict(stored_arrays("input/"), verbose=0)
    assert_same(found, stored_arrays("output/"), 0.01)


def test_plain_fit_trains_both_networks_from_whole_scans():
    keras.utils.set_random_seed(0)
    model, points = small_model(), SCANS[0].points_mm[None].copy()
    points[0, 2] = np.nan
    before = [to_numpy(stage.trainable_weights[0]) for stage in (model.coarse, model.fine)]
    model.compile(keras.optimizers.Adam(0.02))
    history = model.fit(batch_of(SCANS[0]), {"points_mm": points}, epochs=16, verbose=0).history
    assert np.mean(history["loss"][-4:]) < 0.85 * np.mean(history["loss"][:4])
    for stage, kernel in zip((model.coarse, model.fine), before, strict=True):
        assert not np.array_equal(to_numpy(stage.trainable_weights[0]), kernel)


@pytest.mark.skipif(BACKEND == "tensorflow", reason="It draws its seeds inside the graph.")
def test_each_step_of_fit_cuts_new_crops_and_a_seed_repeats_them():
    model, labels = small_model(), {"points_mm": SCANS[0].points_mm[None]}
    model.compile(keras.optimizers.SGD(0.0))

    def losses():
        keras.utils.set_random_seed(1)
        return model.fit(batch_of(SCANS[0]), labels, epochs=2, verbose=0).history["loss"]

    first = losses()
    assert first[0] != first[1]
    assert losses() == first


@only_on_jax
def test_jax_compiles_nothing_for_a_known_size_and_no_network_for_a_new_one(stored, caplog):
    import jax

    def compiled_for(scan):
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            stored.predict(batch_of(scan), verbose=0)
        return " ".join(message for message in caplog.messages if message.startswith("Compiling"))

    compiled_for(SCANS[0])
    assert not compiled_for(SCANS[1])
    for_new_size = compiled_for(SCANS[0]._replace(array=SCANS[0].array[1:]))
    assert "_intensity_range" in for_new_size
    assert "_stateless_call" not in for_new_size
    assert "_interpolated" not in for_new_size


@only_on_jax
def test_jax_jit_is_refused_with_the_reason(stored):
    import jax

    with pytest.raises(ValueError, match=r"cannot run under `jax\.jit`"):
        jax.jit(lambda inputs: stored(inputs))(batch_of(SCANS[0]))
