"""What is wrong with a pose data set."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Finding, collect_error
from keras_landmarks._tasks.pose.exif_check import REMEDY, orientation_warnings
from keras_landmarks._tasks.pose.folders import find_splits, unused_files
from keras_landmarks._tasks.pose.mirroring import mirroring
from keras_landmarks._tasks.pose.numbering import in_order_of
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io import read_coco
from keras_landmarks.io.images.read import exif_orientation, image_size, read_image
from keras_landmarks.io.poses.labels import PoseImage, PoseLabels, Remarks, is_there

# More files than this with one fault are counted, not listed.
MAX_LISTED = 10


def check_poses(data: PoseData) -> list[Finding]:
    try:
        splits = find_splits(data)
    except InputError as error:
        return [Finding("error", data.path, str(error))]
    findings: list[Finding] = []
    read = {}
    for name, reader in splits.items():
        # A test split often has no labels, and training does not read it.
        if name == "test" and len(splits) > 1:
            continue
        with collect_error(findings, data.path):
            read[name] = reader()
        if name in read:
            findings += [*_label_findings(name, read[name]), *_image_findings(read[name])]
    if "train" not in splits:
        message = f"{data.path} has no train split, so it serves only evaluate."
        findings.append(Finding("warning", data.path, message))
    findings += map(_unused, unused_files(data))
    if "train" in read and "val" in read:
        train, val = read["train"], read["val"]
        with collect_error(findings, val.source):
            in_order_of(train.skeleton, val, str(train.source))
        if shared := _places(train) & _places(val):
            message = f"{len(shared)} images are in both train and val, so scores will be too high."
            findings.append(Finding("warning", val.source, message))
    return list(dict.fromkeys(findings))


def require_stated_size(image: PoseImage, size: tuple[int, ...], labels: PoseLabels) -> None:
    if image.size and image.size != size[:2]:
        (height, width), (stated_height, stated_width) = size[:2], image.size
        rotated = (
            (width, height) == image.size and not image.decode and exif_orientation(image.path)[0]
        )
        cause, remedy = (" after its EXIF rotation", f" {REMEDY}") if rotated else ("", "")
        raise InputError(
            f"{image.path} is {width} x {height}{cause}, "
            f"but {labels.source} labels it as {stated_width} x {stated_height}.{remedy}"
        )


def _places(labels: PoseLabels) -> set[tuple[Path, int | None]]:
    return {_place(image) for image in labels.images}


def _place(image: PoseImage) -> tuple[Path, int | None]:
    return image.path, image.frame if image.decode else None


def _unused(file: Path) -> Finding:
    try:
        read_coco(file)
    except InputError as error:
        return Finding("warning", file, f"{error} It is not used.")
    return Finding("warning", file, f"{file} is not used. Pass it as DATA to use it alone.")


def _label_findings(split: str, labels: PoseLabels) -> Iterator[Finding]:
    source, skeleton = labels.source, labels.skeleton
    for warning in [*labels.warnings, *_listing_warnings(labels)]:
        yield Finding("warning", source, warning)
    if skeleton.flip:
        try:
            # Only training images are mirrored, so the handedness of other splits does not matter.
            if warning := mirroring(skeleton, labels.images if split == "train" else ()).warning:
                yield Finding("warning", source, warning)
        except InputError as error:
            yield Finding("error", source, str(error))
    posed = [image.keypoints[~image.crowd] for image in labels.images]
    if not any(np.isfinite(points).any() for points in posed):
        yield Finding("error", source, f"The {split} split has no labelled keypoint.")
        return
    points = np.concatenate(posed)
    if np.nanmax(points) <= 1:
        yield Finding("error", source, "Keypoints must be in pixels, but none is above 1.")
    for name, seen in zip(skeleton.keypoint_names, np.isfinite(points).any((0, 2)), strict=True):
        if not seen:
            yield Finding("warning", source, f"{name!r} is never labelled in the {split} split.")


def _listing_warnings(labels: PoseLabels) -> list[str]:
    remarks = Remarks()
    listings = Counter(map(_place, labels.images))
    for image in labels.images:
        if listings.pop(_place(image), 0) > 1:
            remarks.add("is listed more than once, and each listing counts apart", image.name)
    # YOLO labels say "no object" with an empty file. COCO cannot tell that from "not labelled".
    if labels.yolo_sigmas is None:
        for image in labels.images:
            if not len(image.boxes) and not image.video:
                remarks.add(
                    "has no annotation, so it counts as background. Remove it from the file if it "
                    "shows objects that are not yet labelled",
                    image.path.name,
                )
    return remarks.warnings()


def _image_findings(labels: PoseLabels) -> Iterator[Finding]:
    by_kind = defaultdict(list)
    readable = []
    # Decoding each video's last labelled frame shows whether it is cut short.
    last_frames = {image.video: image for image in labels.images if image.decode}
    for image in track(labels.images, "Checking images"):
        if not is_there(image.path):
            message = f"{image.path} is missing, but {labels.source} lists it."
            by_kind["are missing"].append(Finding("error", image.path, message))
            continue
        try:
            height, width = _checked_size(image, labels, last_frames.get(image.video) is image)
        except InputError as error:
            by_kind["cannot be used"].append(Finding("error", image.path, str(error)))
            continue
        readable += [] if image.decode else [image]
        where = f"in frame {image.frame}, " if image.decode else ""
        frame = np.array([[0, 0, width, height]])
        for kind, points, boxes, slack in (
            ("keypoints lie well outside the image", image.keypoints, frame, 0.05),
            ("keypoints lie well outside their own box", image.keypoints, image.boxes, 0.5),
            # This happens when x1, y1, x2, y2 were written in place of a corner and a size.
            ("boxes reach well outside the image", image.boxes[:, None, 2:], frame, 0.25),
        ):
            if count := _count_outside(points, boxes, slack):
                finding = Finding("warning", image.path, f"{where}{count} of its {kind}.")
                by_kind[f"have labels whose {kind}"].append(finding)
    for warning in orientation_warnings(readable):
        yield Finding("warning", labels.source, warning)
    for kind, found in by_kind.items():
        yield from found[:MAX_LISTED]
        if len(found) > MAX_LISTED:
            message = f"{len(found) - MAX_LISTED} more of its images {kind}."
            yield Finding(found[0].severity, labels.source, message)


def _checked_size(image: PoseImage, labels: PoseLabels, is_last_frame: bool) -> tuple[int, ...]:
    if image.decode and image.size:
        return image.decode().shape[:2] if is_last_frame else image.size
    require_stated_size(image, image_size(image.path), labels)
    # Only decoding shows that a file is cut short.
    return read_image(image.path).shape[:2]


def _count_outside(keypoints: np.ndarray, boxes: np.ndarray, slack: float) -> int:
    low, high = boxes[:, None, :2], boxes[:, None, 2:]
    margin = slack * (high - low).max(axis=-1, keepdims=True) + 1
    return int(((keypoints < low - margin) | (keypoints > high + margin)).any(axis=-1).sum())
