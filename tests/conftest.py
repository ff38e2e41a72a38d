import errno
import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from keras_landmarks._environment import prepare_tensorflow

prepare_tensorflow()
# JAX's tests are of tiny inputs, and take most of their time to compile.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# Tracing makes millions of objects, and collecting at the default rate takes much of its time.
gc.set_threshold(100_000)

# With KERAS_BACKEND=jax or torch, only the tests of these folders run, and need only Keras.
ON_EVERY_BACKEND = ("_backend", "layers", "losses", "metrics", "models", "_ops")
ON_TENSORFLOW = os.environ.setdefault("KERAS_BACKEND", "tensorflow") == "tensorflow"

pytest_plugins = ["tests.phantom_run"] if ON_TENSORFLOW else []

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=20,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_configure():
    # Idle threads spin, which takes the cores from the other workers.
    if ON_TENSORFLOW and "PYTEST_XDIST_WORKER" in os.environ:
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """The commands keep traced graphs in the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="module")
def collected_graphs():
    """TensorFlow slows down with every function that is still registered."""
    yield
    gc.collect()
    gc.freeze()  # Otherwise each collection walks all that earlier modules left, for seconds.


def pytest_ignore_collect(collection_path):
    folder = collection_path.relative_to(Path(__file__).parent).parts[:1]
    return True if folder and not ON_TENSORFLOW and folder[0] not in ON_EVERY_BACKEND else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items[:] = [x for x in items if ON_TENSORFLOW or not x.get_closest_marker("tensorflow")]
    # Tests that share a trained or exported model go to one worker.
    for item in items:
        group = "phantom_run" if "phantom_run" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
        if {"server", "serving"} & set(item.fixturenames):
            item.add_marker(pytest.mark.mlserver)


def skip_unless_required(reason):
    """Skips a test whose data or downloaded model is absent. CI requires them, and fails."""
    if os.environ.get("KERAS_LANDMARKS_REQUIRE_DATA"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        skip_unless_required("the real data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def rng():
    import numpy as np

    return np.random.default_rng(0)


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """A folder in which no folder can be made, as on a read-only mount. Root ignores `chmod`."""
    folder, make = tmp_path / "read only", os.mkdir
    folder.mkdir()

    def refusing(path, *arguments, **options):
        if folder in Path(path).absolute().parents:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), str(path))
        return make(path, *arguments, **options)

    monkeypatch.setattr(os, "mkdir", refusing)
    return folder
