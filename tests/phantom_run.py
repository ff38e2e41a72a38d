"""One small training run that many tests share, and the command line in this process."""

import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from keras_landmarks._cli import cli

RECIPE = """
task = "landmarks"
data.path = "train"
training = { steps = 500, held_back = 0.1, batch_size = 6, learning_rate = 0.01 }
coarse = { widths = [12, 32], blocks = [0, 2] }
fine = { widths = [12, 24], blocks = [0, 1], crop_size = 16, radius_mm = 7.5 }
"""
SPACING = 1.5


def run_cli(*arguments):
    result = CliRunner().invoke(
        cli, [str(argument) for argument in arguments], catch_exceptions=False
    )
    assert "Traceback" not in result.output
    return result


@pytest.fixture(scope="session")
def phantom_run(tmp_path_factory):
    """Trained on phantoms, stopped by Ctrl-C on the way, and resumed."""
    from keras_landmarks.data import write_phantoms

    folder = tmp_path_factory.mktemp("phantom_run")
    write_phantoms(folder / "train", range(20), spacing=SPACING)
    scans = write_phantoms(folder / "unseen", range(100, 103), spacing=SPACING)
    (folder / "small.toml").write_text(RECIPE)
    run = folder / "run"
    command = [
        sys.executable,
        "-m",
        "keras_landmarks",
        "train",
        folder / "small.toml",
        "--output",
        run,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (run / "checkpoint.npz").exists():
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        message = process.communicate()[1]
    assert (run / "model.keras").exists(), message
    interrupted = SimpleNamespace(
        status=process.returncode,
        message=message,
        files={path.name: path.read_bytes() for path in run.iterdir() if path.is_file()},
    )
    resumed = run_cli("train", "--output", run, "--resume")
    assert resumed.exit_code == 0, resumed.output
    return SimpleNamespace(run=run, unseen=folder / "unseen", scans=scans, interrupted=interrupted)


@pytest.fixture(scope="session")
def phantom_model(phantom_run):
    """(task, predictor), traced once."""
    from keras_landmarks._workflows.predictors import open_predictor

    return open_predictor(phantom_run.run)
