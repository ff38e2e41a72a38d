"""timm's ResNet checkpoints, read without torch."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from keras_landmarks._errors import InputError

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"
HUB_NAME = re.compile(r"timm/[\w.-]+")
NEEDS_EXTRA = (
    "Pretrained weights need {}, which is not installed. "
    'Run: pip install "keras-landmarks[pretrained]"'
)


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]
    blocks: tuple[int, ...]
    bottleneck: bool


ARCHITECTURES = {
    "resnet18": Architecture((64, 128, 256, 512), (2, 2, 2, 2), bottleneck=False),
    "resnet50": Architecture((256, 512, 1024, 2048), (3, 4, 6, 3), bottleneck=True),
}


class Checkpoint:
    """timm weights from a folder or from Hugging Face, and the input normalisation they expect."""

    def __init__(self, source: str | Path) -> None:
        try:
            import safetensors.numpy
        except ImportError as error:
            raise InputError(NEEDS_EXTRA.format("safetensors")) from error

        config_path = _find(source, CONFIG_FILE)
        try:
            config = json.loads(config_path.read_bytes())
            name = str(config["architecture"])
            self.mean, self.std = (
                np.array(config["pretrained_cfg"][key], float).reshape(3) for key in ("mean", "std")
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{config_path} is not a timm configuration: {error!r}") from error
        if name not in ARCHITECTURES:
            raise InputError(
                f"{source} holds a {name}. Only {' and '.join(ARCHITECTURES)} can be loaded."
            )
        self.architecture = ARCHITECTURES[name]
        self.path = _find(source, WEIGHTS_FILE)
        try:
            self._arrays = safetensors.numpy.load_file(self.path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise InputError(f"{self.path} cannot be read: {error}") from error

    def load_into(self, model: keras.Model, blocks: tuple[int, ...]) -> None:
        """Fills a `resnet` that has `blocks` in its stages."""
        self._load(model.get_layer("stem_conv"), model.get_layer("stem_norm"), "conv1", "bn1")
        for stage, count in enumerate(blocks, 1):
            for index in range(count):
                block = model.get_layer(f"stage{stage}_block{index + 1}")
                prefix = f"layer{stage}.{index}."
                pairs = zip(block.convolutions, block.normalizations, strict=True)
                for number, pair in enumerate(pairs, 1):
                    self._load(*pair, f"{prefix}conv{number}", f"{prefix}bn{number}")
                if block.projects:
                    shortcut = block.shortcut_convolution, block.shortcut_normalization
                    self._load(*shortcut, f"{prefix}downsample.0", f"{prefix}downsample.1")

    def _load(
        self,
        convolution: keras.Layer,
        normalization: keras.Layer,
        convolution_key: str,
        normalization_key: str,
    ) -> None:
        statistics = ("weight", "bias", "running_mean", "running_var")
        try:
            # torch stores a kernel as (out, in, height, width).
            kernel = self._arrays[f"{convolution_key}.weight"].transpose(2, 3, 1, 0)
            convolution.set_weights([kernel])
            normalization.set_weights(
                [self._arrays[f"{normalization_key}.{name}"] for name in statistics]
            )
        except (KeyError, ValueError) as error:
            raise InputError(
                f"{self.path} does not match its {CONFIG_FILE} at {convolution_key}: {error}"
            ) from error


def pinned(source: str, revision: str | None) -> tuple[Path, str]:
    """The folder that holds these weights, and their revision, which must be `revision` if given.

    That is a commit on Hugging Face, or the SHA-256 of the weights in a folder.
    """
    folder = _find(source, CONFIG_FILE, revision).parent
    if not Path(source).expanduser().is_dir():
        return _find(source, WEIGHTS_FILE, folder.name).parent, folder.name
    with _find(source, WEIGHTS_FILE).open("rb") as file:
        found = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
    if revision not in (None, found):
        raise InputError(
            f"The weights in {source} are of the revision {found}, and not {revision}."
        )
    return folder, found


def _find(source: str | Path, file: str, revision: str | None = None) -> Path:
    folder = Path(source).expanduser()
    if folder.is_dir():
        if not (folder / file).is_file():
            raise InputError(
                f"{folder} has no {file}. A timm folder holds {CONFIG_FILE} and {WEIGHTS_FILE}."
            )
        return folder / file
    if not HUB_NAME.fullmatch(str(source)):
        raise InputError(f"{source} is neither a folder nor a name like timm/resnet18.a1_in1k.")
    try:
        import huggingface_hub
    except ImportError as error:
        raise InputError(NEEDS_EXTRA.format("huggingface_hub")) from error
    try:
        return Path(huggingface_hub.hf_hub_download(str(source), file, revision=revision))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{source} could not be fetched from Hugging Face. Offline, give a folder that holds "
            f"its {CONFIG_FILE} and {WEIGHTS_FILE}. ({error})"
        ) from error
