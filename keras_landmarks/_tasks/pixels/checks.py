"""Reads a data set once, to find its faults and what its masks mean."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._progress import note, track
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.pixels.folders import TRAIN, Pair, find_pairs
from keras_landmarks._tasks.pixels.masks import meanings
from keras_landmarks._tasks.pixels.masks.coding import Coding, Mask, read_mask
from keras_landmarks._tasks.pixels.masks.meanings import Census, take_census
from keras_landmarks._tasks.pixels.masks.numbering import numbering_findings, overflow_findings
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks.io.images.raster import UPRIGHT, Raster, turned
from keras_landmarks.io.images.read import exif_orientation, hidden_by_alpha, read_raster

# A mask fits one orientation better if the image contrast across its outlines is this much higher.
BETTER_FIT = 1.5


@dataclass(frozen=True)
class Form:
    """How an image is stored."""

    has_8_bits: bool
    channels: int
    is_rgb: bool
    from_pages: bool


@dataclass(frozen=True)
class Survey:
    pairs: list[Pair]
    findings: list[Finding]
    #: None only where `findings` holds an error.
    coding: Coding | None
    forms: list[Form] = field(default_factory=list)
    is_soft: bool = False

    @property
    def numbers_objects(self) -> bool:
        return self.coding is not None and self.coding.kind == "instances" and not self.is_soft

    @property
    def any_8_bits(self) -> bool:
        return any(form.has_8_bits for form in self.forms)

    @property
    def stains(self) -> int:
        """The number of channels, or 0 if the images are grey or RGB."""
        is_picture = any(f.channels == 1 or (f.channels == 3 and f.is_rgb) for f in self.forms)
        return 0 if is_picture else self.forms[0].channels


def survey(data: PixelData) -> Survey:
    try:
        pairs, findings = find_pairs(data.path, TRAIN)
    except InputError as error:
        return Survey([], [Finding("error", data.path, str(error))], None)

    forms: dict[Form, Path] = {}
    censuses: dict[Pair, Census] = {}
    for pair in track(pairs, "Checking images and masks"):
        path = pair.image
        try:
            raster = read_raster(path, pages=True)
            count, has_8_bits = raster.channels.shape[-1], raster.samples.dtype == np.uint8
            forms.setdefault(Form(has_8_bits, count, raster.is_rgb, raster.from_pages), path)
            if hidden := hidden_by_alpha(raster):
                findings.append(Finding("warning", path, hidden))
            path = pair.mask
            mask = read_mask(pair)
            censuses[pair] = take_census(mask)
            findings += mask_findings(mask, censuses[pair], data) + _check_exif(pair, raster, mask)
        except InputError as error:
            findings.append(Finding("error", path, str(error)))
    findings += _form_findings(forms) + overflow_findings(censuses)
    # Soft edges are already an error, and would only add a second one about ambiguous values.
    is_soft = any(census.is_soft for census in censuses.values())
    if (is_soft and data.masks is None) or not censuses:
        return Survey(pairs, findings, None)

    folder, taken = pairs[0].mask.parent, list(censuses.values())
    try:
        coding = meanings.infer_coding(taken, data, folder)
    except InputError as error:
        return Survey(pairs, [*findings, Finding("error", folder, str(error))], None)
    findings += _coding_findings(taken, coding, data, folder)
    findings += numbering_findings(censuses, coding)
    labelled = [census.values != {coding.unlabelled} for census in meanings.as_read(taken, coding)]
    findings += [
        Finding("warning", pair.mask, "labels no pixel, and is skipped.")
        for pair, is_labelled in zip(censuses, labelled, strict=True)
        if not is_labelled
    ]
    return Survey(list(compress(censuses, labelled)), findings, coding, list(forms), is_soft)


def raise_first_error(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.severity == "error":
            raise InputError(str(finding).removeprefix("error: "))


def raise_or_note(findings: list[Finding]) -> None:
    raise_first_error(findings)
    for finding in findings:
        note(str(finding))


def mask_findings(mask: Mask, census: Census, data: PixelData) -> list[Finding]:
    findings = [Finding("warning", mask.path, mask.doubt)] if mask.doubt else []
    if census.is_soft and data.masks != "instances":
        message = (
            f"has soft edges: its {len(census.values)} values fade into each other, as after "
            "resizing, blurring or JPEG compression, or in a map of probabilities. Save it with "
            "one value for each class, or pass --masks instances to take all but 0 as one class."
        )
        findings.append(Finding("warning" if data.masks else "error", mask.path, message))
    return findings


def note_void_value(coding: Coding, data: PixelData, folder: Path) -> None:
    if coding.unlabelled and data.unlabelled is None:
        note(
            f"In {folder}, {coding.name(coding.unlabelled)} is void: it is in no class, loss or "
            "score. If it is a class, pass --unlabelled none."
        )


def _form_findings(forms: dict[Form, Path]) -> list[Finding]:
    """`forms` maps each way of storing an image to the first image that is stored so."""
    findings = []
    if len({form.has_8_bits for form in forms}) > 1:
        message = "mixes 8-bit and deeper images. All are used at 8 bits."
        findings.append(Finding("warning", next(iter(forms.values())).parent, message))
    by_count = {form.channels: path for form, path in forms.items()}
    if len(by_count) > 1 and by_count.keys() != {1, 3}:
        (fewest, one), *_, (most, other) = sorted(by_count.items())
        message = f"has {most} channels, but {one.name} has {fewest}. Give all the same channels."
        findings.append(Finding("error", other, message))
    for form, path in forms.items():
        if form.from_pages:
            message = (
                f"and the images like it have {form.channels} pages for one mask, so those are "
                "taken as channels. If they are slices or times, save each as a file with its own "
                "mask."
            )
            findings.append(Finding("warning", path, message))
    return findings


def _coding_findings(
    censuses: list[Census], coding: Coding, data: PixelData, folder: Path
) -> list[Finding]:
    note_void_value(coding, data, folder)
    values = meanings.values_in(censuses, coding)
    if len(values - {coding.unlabelled}) < 2:
        cause = (
            "the background needs strokes too" if coding.unlabelled == 0 else "nothing is marked"
        )
        return [Finding("error", folder, f"holds masks of one value only: {cause}.")]
    if coding.kind == "instances" and coding.background not in values:
        message = "holds instance masks without a background of 0. Name theirs with --background."
        return [Finding("error", folder, message)]
    other = meanings.likelier_background(censuses, coding)
    if other is None or data.background is not None:
        return []
    message = (
        f"holds masks in which {coding.name(other)} surrounds everything, yet the lowest value is "
        f"taken as the background. If that is wrong, pass --background {coding.name(other)}."
    )
    return [Finding("warning", folder, message)]


def _check_exif(pair: Pair, image: Raster, mask: Mask) -> list[Finding]:
    """Finds a mask that was drawn in a program that ignores the image's EXIF orientation."""
    orientation = exif_orientation(pair.image)
    if orientation == UPRIGHT or exif_orientation(pair.mask) != UPRIGHT:
        return []
    step = max(max(mask.values.shape) // 1024, 1)
    upright, stored = (x[::step, ::step] for x in (mask.values, turned(mask.values, orientation)))
    if stored.shape != upright.shape:
        return []
    grey = image.channels[::step, ::step].mean(axis=-1)

    def contrast(values: np.ndarray) -> float:
        across = [
            np.abs(a[2:] - a[:-2])[b[2:] != b[:-2]] for a, b in [(grey, values), (grey.T, values.T)]
        ]
        return float(sum(map(np.sum, across)) / max(sum(map(len, across)), 1))

    if not contrast(stored) > BETTER_FIT * contrast(upright):
        return []
    message = (
        f"fits the stored pixels of {pair.image.name}, whose EXIF orientation turns them. Turn the "
        "mask, or remove the orientation."
    )
    return [Finding("warning", pair.mask, message)]
