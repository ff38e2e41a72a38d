"""Finds the masks whose numbers are not one object each."""

from collections.abc import Mapping

from keras_landmarks._tasks.findings import Finding
from keras_landmarks._tasks.pixels.folders import Pair
from keras_landmarks._tasks.pixels.masks.coding import Coding
from keras_landmarks._tasks.pixels.masks.meanings import Census, as_read

MOST_NAMED = 5


def overflow_findings(censuses: Mapping[Pair, Census]) -> list[Finding]:
    return [
        Finding(
            "warning",
            pair.mask,
            f"holds {census.regions:,} objects, but its file type numbers only "
            f"{census.capacity:,}. Some may have been joined or lost. Export it with more bits.",
        )
        for pair, census in censuses.items()
        if census.has_overflowed
    ]


def numbering_findings(censuses: Mapping[Pair, Census], coding: Coding) -> list[Finding]:
    if coding.kind != "instances":
        return []
    findings = []
    for pair, census in zip(censuses, as_read(list(censuses.values()), coding), strict=True):
        ids = sorted(census.scattered - {coding.background, coding.unlabelled})
        if ids and not (census.has_overflowed or census.is_soft):
            named = ", ".join(map(coding.name, ids[:MOST_NAMED])) + ", ..." * (
                len(ids) > MOST_NAMED
            )
            subject = f"each of the ids {named}" if len(ids) > 1 else f"the id {named}"
            message = f"has separate regions under {subject}. Each region counts as an object."
            findings.append(Finding("warning", pair.mask, message))
    return findings
