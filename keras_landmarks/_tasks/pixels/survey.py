"""One pass over a data set: its faults, and what its masks mean."""

from dataclasses import dataclass

from keras_landmarks._errors import InputError
from keras_landmarks._progress import track
from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.pixels.folders import TRAIN, Pair, find_pairs
from keras_landmarks._tasks.pixels.masks import Coding, infer_coding, read_mask, take_census
from keras_landmarks._tasks.pixels.recipe import PixelData
from keras_landmarks.io.images import read_image


@dataclass(frozen=True)
class Survey:
    pairs: list[Pair]
    findings: list[Finding]
    #: None only where `findings` holds an error.
    coding: Coding | None
    any_8_bits: bool = False


def survey(data: PixelData, splits: tuple[str, ...] = TRAIN) -> Survey:
    try:
        pairs, findings = find_pairs(data.path, splits)
    except InputError as error:
        return Survey([], [Finding("error", data.path, str(error))], None)

    censuses, eight_bits = [], set()
    for pair in track(pairs, "Checking images and masks"):
        path = pair.image
        try:
            eight_bits.add(read_image(path).dtype == "uint8")
            path = pair.mask
            censuses.append(take_census(read_mask(pair)))
        except InputError as error:
            findings.append(Finding("error", path, str(error)))
    if len(eight_bits) > 1:
        message = "mixes 8-bit and deeper images. All are used at 8 bits."
        findings.append(Finding("warning", pairs[0].image.parent, message))

    coding, folder = None, pairs[0].mask.parent
    try:
        coding = infer_coding(censuses, data.masks, folder) if censuses else None
    except InputError as error:
        findings.append(Finding("error", folder, str(error)))
    if len({value for census in censuses for value in census.values}) == 1:
        findings.append(
            Finding("error", folder, "holds masks of one value only: nothing is marked.")
        )
    elif coding and coding.kind == "instances" and not any(0 in c.values for c in censuses):
        findings.append(Finding("error", folder, "holds instance masks without a background of 0."))
    return Survey(pairs, findings, coding, any(eight_bits))


def raise_first_error(findings: list[Finding]) -> None:
    for finding in findings:
        if finding.severity == "error":
            raise InputError(str(finding).removeprefix("error: "))
