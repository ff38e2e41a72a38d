"""Whether `radius_mm` is honest in good and bad scans, on head-sized phantoms with thick slices.

python benchmarks/doubt.py WORK
"""

import argparse
from pathlib import Path

import numpy as np

import keras_landmarks
from keras_landmarks._environment import prepare_tensorflow
from keras_landmarks._tasks.landmarks.locating import model_inputs
from keras_landmarks._workflows.predictors import open_predictor

HEAD = {"size_mm": 200, "spacing": (3, 3, 9)}
TRAINING_SEEDS, UNSEEN_SEEDS = range(60), range(1000, 1100)
SETTINGS = {"training.steps": 900, "training.held_back": 0.4, "training.batch_size": 6}


def noise_of(seed: int) -> float:
    """From 0.02 to 0.6, where the shell's intensity is 1."""
    return float(0.02 * 30 ** np.random.default_rng([seed, 1]).uniform())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a run that is there already is only scored")
    work = parser.parse_args().work
    prepare_tensorflow()
    if not (work / "run").exists():
        for seed in TRAINING_SEEDS:
            keras_landmarks.data.write_phantoms(work / "data", [seed], noise=noise_of(seed), **HEAD)
    run = keras_landmarks.train(work / "data", work / "run", resume=True, settings=SETTINGS)
    _, predictor = open_predictor(run)

    rows = []
    for seed in sorted(UNSEEN_SEEDS, key=noise_of):
        scan, landmarks = keras_landmarks.data.make_phantom(seed, noise=noise_of(seed), **HEAD)
        outputs = predictor(model_inputs(scan))
        errors = np.linalg.norm(outputs["points_mm"][0] - landmarks.points_mm, axis=1)
        rows.append([errors, outputs["radius_mm"][0], outputs["found"][0]])
    np.save(work / "results.npy", rows)
    print("| phantoms | mean error (mm) | found | mean radius (mm) | within radius |")
    print("|---" * 5 + "|")
    for name, half in zip(("less noisy", "noisier"), np.split(np.array(rows), 2), strict=True):
        errors, radii, found = half.transpose(1, 0, 2)
        cells = f"{errors.mean():.2f} | {found.mean():.1%} | {radii.mean():.2f}"
        print(f"| {name} half | {cells} | {np.mean(errors <= radii):.1%} |")


if __name__ == "__main__":
    main()
