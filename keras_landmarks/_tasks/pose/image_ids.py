"""Finds the image and category ids that make results match the image's COCO label file."""

import contextlib
import os
from pathlib import Path
from weakref import WeakKeyDictionary

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note
from keras_landmarks._tasks.pose.folders import holds_keypoints
from keras_landmarks._tasks.pose.numbering import numbered_as
from keras_landmarks._tasks.pose.recipe import PoseData
from keras_landmarks.io import Skeleton
from keras_landmarks.io.poses.coco import read_coco_ids
from keras_landmarks.io.splits import SPLIT_WORDS

# An image may lie this many folders below its COCO file, as in images/val/video_1/.
LEVELS = 4
LABEL_FOLDERS = ("annotations", "Annotations", "labels")


class _Listing:
    """The images of one COCO file."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.skeleton, images = read_coco_ids(file)
        self.by_name: dict[str, list[tuple[Path, int | str]]] = {}
        for path, identifier in images:
            self.by_name.setdefault(path.name, []).append((path, identifier))
        self.ids = {str(identifier) for _, identifier in images}
        self.folders = set(map(os.path.realpath, {path.parent for path, _ in images}))

    def ids_of(self, source: Path) -> list[int | str]:
        """Matches by full path, because train and val often have the same file names."""
        named, real = self.by_name.get(source.name, []), os.path.realpath(source)
        return [identifier for path, identifier in named if os.path.realpath(path) == real]


class _Finder:
    """Looks up ids, reading each COCO file once and printing each note once."""

    def __init__(self, chosen: Path | None) -> None:
        self.chosen = _Listing(chosen) if chosen else None
        self.in_folder: dict[Path, list[_Listing]] = {}
        self.numberings: dict[tuple[Path, int], Skeleton] = {}
        self.said: set[str] = set()

    def identify(self, source: Path) -> tuple[int | str, _Listing | None]:
        if self.chosen:
            named = [identifier for _, identifier in self.chosen.by_name.get(source.name, [])]
            ids = self.chosen.ids_of(source) or named
            if len(ids) != 1:
                file = self.chosen.file
                raise InputError(f"{file} lists {len(ids)} images named {source.name}, not one.")
            return ids[0], self.chosen
        near: list[_Listing] = []
        for folder in (source.parent.resolve() / source.name).parents[:LEVELS]:
            listings = self.listings_in(folder)
            found = [(ids[0], listing) for listing in listings if (ids := listing.ids_of(source))]
            if found:
                return self.first_of(found)
            near += listings
        # By COCO's convention the id is the file's stem, unless another image already has that id.
        stem = int(source.stem) if source.stem.isdecimal() else source.stem
        real = os.path.realpath(source.parent)
        taken = any(str(stem) in listing.ids and real in listing.folders for listing in near)
        return source.name if taken else stem, None

    def listings_in(self, folder: Path) -> list[_Listing]:
        if folder not in self.in_folder:
            self.in_folder[folder] = listings = []
            files = [
                file
                for place in (folder, *(folder / name for name in LABEL_FOLDERS))
                for file in sorted(place.glob("[!.]*.[jJ][sS][oO][nN]"))
            ]
            for file in sorted(files, key=lambda file: not _is_named_for_a_split(file)):
                # A broken or unrelated file near the images must not stop the prediction.
                with contextlib.suppress(InputError, OSError):
                    if holds_keypoints(file):
                        listings.append(_Listing(file))
        return self.in_folder[folder]

    def first_of(self, found: list[tuple[int | str, _Listing]]) -> tuple[int | str, _Listing]:
        identifier, first = found[0]
        self.say(f"Results take their ids from {first.file}.")
        for other_id, other in found[1:]:
            # As for training, val.json wins over old_val.json.
            is_rival = _is_named_for_a_split(other.file) == _is_named_for_a_split(first.file)
            if other_id != identifier and is_rival:
                self.say(f"warning: {other.file} has other ids. Choose with --image-ids FILE.")
        return identifier, first

    def numbering(self, skeleton: Skeleton, listing: _Listing) -> Skeleton:
        key = (listing.file, len(skeleton.class_names))
        if key not in self.numberings:
            try:
                self.numberings[key] = numbered_as(skeleton, listing.skeleton, listing.file)
            except InputError as error:
                self.say(f"warning: {error} Results keep the model's categories.")
                self.numberings[key] = skeleton
        return self.numberings[key]

    def say(self, message: str) -> None:
        if message not in self.said:
            self.said.add(message)
            note(message)


#: A finder lives as long as the options of one `predict`, so the next one sees edited files.
_FINDERS: WeakKeyDictionary[PoseData, _Finder] = WeakKeyDictionary()


def coco_identity(source: Path, data: PoseData, skeleton: Skeleton) -> tuple[int | str, Skeleton]:
    """Returns the image's id, and the skeleton with the category ids and keypoint order to write.

    Both follow the COCO file `data.image_ids`, or else a nearby one that lists the image.
    """
    if data not in _FINDERS:
        _FINDERS[data] = _Finder(data.image_ids)
    finder = _FINDERS[data]
    identifier, listing = finder.identify(source)
    return identifier, finder.numbering(skeleton, listing) if listing else skeleton


def _is_named_for_a_split(file: Path) -> bool:
    return file.stem.lower() in SPLIT_WORDS
