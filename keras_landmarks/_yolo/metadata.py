"""Reads an Ultralytics export's metadata, from `metadata.yaml` or from inside its file."""

import ast
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt, ValidationError

from keras_landmarks._errors import InputError
from keras_landmarks.io.limits import MAX_YAML_BYTES
from keras_landmarks.io.text import read_text

SIDECAR = "metadata.yaml"
#: Metadata with none of these keys comes from another tool.
_OWN_KEYS = {"kpt_shape", "names", "end2end"}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RuntimeError, MemoryError, EOFError)
_DAMAGED = (*_UNREADABLE, yaml.YAMLError, zipfile.BadZipFile, zlib.error)


def _by_class(value: Any) -> Any:
    return dict(enumerate(value)) if isinstance(value, list) else value


def _name_lists(value: Any) -> Any:
    """`kpt_names` comes from the data set's YAML: one list, or one for each class under any key."""
    if isinstance(value, dict):
        return list(value.values())
    return [value] if isinstance(value, list) and list not in map(type, value) else value


def _two_sides(value: Any) -> Any:
    return (value, value) if isinstance(value, int) else value


class _Arguments(BaseModel):
    nms: bool | None = None


class YoloMetadata(BaseModel):
    """The keys that affect the meaning of the output. None means that a key is absent."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: str | None = None
    kpt_shape: tuple[PositiveInt, Literal[2, 3]] | None = None
    names: Annotated[dict[int, str] | None, BeforeValidator(_by_class)] = None
    kpt_names: Annotated[list[list[str]] | None, BeforeValidator(_name_lists)] = None
    imgsz: Annotated[tuple[PositiveInt, PositiveInt] | None, BeforeValidator(_two_sides)] = None
    end2end: bool | None = None
    args: _Arguments | None = None

    @property
    def is_decoded(self) -> bool | None:
        return True if self.args and self.args.nms else self.end2end

    @property
    def layout(self) -> dict[str, int]:
        """The options of `add_nms` that this metadata determines."""
        keypoints, values = self.kpt_shape or (0, 0)
        classes = len(self.names or ())
        stated = {"num_keypoints": keypoints, "keypoint_values": values, "num_classes": classes}
        return {name: count for name, count in stated.items() if count}

    @property
    def labels(self) -> dict[str, list[str]]:
        """Class and keypoint names as our exports store them, with one keypoint list for all."""
        labels = {"class_names": [name for _, name in sorted((self.names or {}).items())]}
        first, *others = self.kpt_names or [[]]
        # Ultralytics numbers the keypoints of a data set that gives them no names.
        is_named = first != [str(index) for index in range(len(first))]
        fits = len(first) == self.layout.get("num_keypoints")
        if is_named and fits and all(x == first for x in others):
            labels["keypoint_names"] = first
        return {key: names for key, names in labels.items() if names}


def read_metadata(path: Path, properties: Mapping[str, str] | None = None) -> YoloMetadata:
    """`path` is a SavedModel folder, a `.tflite` file from that folder, or an ONNX file.

    `properties` are an ONNX file's, in which Ultralytics writes Python's literals.
    """
    source = path
    try:
        if properties is not None:
            known = properties.keys() & YoloMetadata.model_fields if _is_own(properties) else ()
            parsed = {x: properties[x] if x == "task" else _literal(properties[x]) for x in known}
            return YoloMetadata.model_validate(parsed)
        content = None if path.is_dir() else _embedded(path)
        sidecar = (path if path.is_dir() else path.parent) / SIDECAR
        if not _is_own(content) and sidecar.is_file():
            source = sidecar
            content = yaml.safe_load(read_text(sidecar, MAX_YAML_BYTES))
        return YoloMetadata.model_validate(content if _is_own(content) else {})
    except InputError:
        raise
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{fault['loc'][0]}: {fault['msg']}"
    except _DAMAGED as error:
        cause = str(error).partition("\n")[0][:200]
    raise InputError(f"The metadata in {source} is damaged ({cause}). Export the model again.")


def _embedded(path: Path) -> Any:
    """Reads the appended zip: JSON, or in older exports a Python dictionary in the only entry."""
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist(), key=lambda name: name != "metadata.json")[:1]:
            with archive.open(name) as entry:
                text = entry.read(MAX_YAML_BYTES).strip()
            if text.startswith(b"{"):
                try:
                    return json.loads(text)
                except ValueError:
                    return ast.literal_eval(text.decode())
    return None


def _literal(text: str) -> Any:
    return ast.literal_eval(text[:MAX_YAML_BYTES])


def _is_own(content: Any) -> bool:
    return isinstance(content, dict) and not _OWN_KEYS.isdisjoint(content)
