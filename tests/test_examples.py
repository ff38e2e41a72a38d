import doctest
import importlib
import runpy
from pathlib import Path

import keras
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMESPACES = ["", ".layers", ".models", ".losses", ".metrics", ".data", ".io"]
PUBLIC = {
    name: getattr(module, name)
    for module in (importlib.import_module(f"keras_landmarks{space}") for space in NAMESPACES)
    for name in module.__all__
}


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in (PUBLIC[name].__doc__ or "")])
def test_docstring_example(name):
    names = {"np": np, "keras": keras, **PUBLIC}
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0


def test_own_unet_learns_and_exports(tmp_path):
    error = runpy.run_path(EXAMPLES / "own_unet.py")["main"](tmp_path / "own.tflite")
    assert error < 0.5
    assert (tmp_path / "own.tflite").exists()


SAMPLES = runpy.run_path(EXAMPLES / "sample_data.py")


@pytest.mark.parametrize("kind", SAMPLES["KINDS"])
def test_the_sample_data_passes_the_checks(kind, tmp_path):
    SAMPLES["write_sample"](kind, tmp_path)
    assert list(PUBLIC["check"](tmp_path / "labelled")) == []
    assert any((tmp_path / "new").iterdir())
