"""Trains and scores sleap-nn on the parts that `video.py split` writes, in its own environment.

    python benchmarks/sleap_peer.py TRAIN TEST VIDEO --minutes 5 [--scale 0.5 --filters 16]

It starts from sleap-nn's own configuration for a top view. Several animals take two models, and
the one for centroids gets a quarter of the time. Start-up is not counted, which favours the peer.
"""

import argparse
import functools
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import lightning
import numpy as np
import sleap_io
import sleap_nn
from sleap_nn.config_generator import ConfigGenerator
from sleap_nn.training.model_trainer import ModelTrainer

TRAINER = lightning.Trainer


def as_labels(path: Path) -> sleap_io.Labels:
    labels = sleap_io.load_dlc_project(path) if path.is_dir() else sleap_io.load_slp(str(path))
    for frame in labels:
        frame.instances = [
            sleap_io.Instance.from_numpy(pose.numpy(), pose.skeleton) for pose in frame.instances
        ]
    labels.labeled_frames, labels.tracks = [frame for frame in labels if frame.instances], []
    return labels


def train(config: dict, folder: Path, minutes: float, given: argparse.Namespace) -> str:
    trainer = config["trainer_config"]
    trainer.update(ckpt_dir=str(folder.parent), run_name=folder.name, save_ckpt=True)
    trainer.update(train_steps_per_epoch=100, max_epochs=10_000, enable_progress_bar=False)
    trainer.update(visualize_preds_during_training=False, trainer_accelerator="cpu")
    trainer["early_stopping"]["stop_training_on_plateau"] = False
    trainer["optimizer"]["lr"] = given.learning_rate
    config["data_config"]["data_pipeline_fw"] = "torch_dataset_cache_img_memory"
    if given.filters:
        config["model_config"]["backbone_config"]["unet"]["filters"] = given.filters
    lightning.Trainer = functools.partial(TRAINER, max_time=timedelta(minutes=minutes))
    model = ModelTrainer.get_model_trainer_from_config(config)
    model.train()
    print(f"{folder.name}: {model.trainer.global_step} steps")
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("train", "test", "video"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--scale", type=float)
    parser.add_argument("--filters", type=int)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, labels, test = Path(scratch), as_labels(given.train), as_labels(given.test)
        count = len(labels[0])
        labels.save(str(folder / "train.slp"))
        generator = ConfigGenerator.from_slp(str(folder / "train.slp")).auto(view="top")
        if count == 1:
            generator.input_scale(given.scale) if given.scale else None
            models = [train(generator.build(), folder / "single", given.minutes, given)]
        else:
            generator.pipeline("centroid")
            stages = generator.build_centroid(), generator.build_centered_instance()
            models = [
                train(config, folder / f"stage{index}", given.minutes * share, given)
                for index, (config, share) in enumerate(zip(stages, (0.25, 0.75), strict=True))
            ]
        options = {"device": "cpu", "peak_threshold": 0.0, "max_instances": count}
        predictor = sleap_nn.load_models(models, **options)
        found = {frame.frame_idx: frame.numpy() for frame in predictor.predict(test)}
        errors = []
        for frame in test:
            for truth in frame.numpy():
                own = found.get(frame.frame_idx, truth[:0])
                distances = np.linalg.norm(np.reshape(own, (-1, *truth.shape)) - truth, axis=2)
                distances = np.vstack([distances, np.full(len(truth), np.nan)])
                best = np.nan_to_num(distances, nan=100).mean(axis=1).argmin()
                errors += [*distances[best, np.isfinite(truth[:, 0])]]
        print(
            f"RESULT of the {np.isfinite(errors).mean():.1%} of keypoints that it gives: mean "
            f"{np.nanmean(errors):.2f} px, median {np.nanmedian(errors):.2f} px, "
            f"{np.mean(np.greater(errors, 20)):.2%} over 20 px"
        )
        video = sleap_io.load_video(str(given.video))
        began = time.perf_counter()
        predictor.predict(video, frames=list(range(500)))
        print(f"RESULT {500 / (time.perf_counter() - began):.1f} frames a second")


if __name__ == "__main__":
    main()
