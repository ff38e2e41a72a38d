"""Matches the landmarks of several files by name, so that they can share one array.

Slicer labels a new point with the name of its list and a number, and users name lists after the
specimen. So `A_Skull-1` and `B_Skull-1` are both landmark `1`. If a file has several lists, the
rest of a list's name is kept as its "kind": `A_curve-1` and `B_curve-1` are both `curve-1`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks.io.spatial_types import Landmarks

_ENDING = re.compile(r"(\.mrk)?\.\w+$", re.IGNORECASE)
_SAME_POINT_MM = 1e-3
_DEFAULT_LABEL = re.compile(r"(.+)-(\d+)")
_GAP = re.compile(r"[\W_]+")
#: Only this many words of a name are examined, so that the time is linear in a file's size.
_MOST_WORDS = 12

Words = tuple[str, ...]


def match_by_name(
    files: Mapping[Path, Landmarks], names: Sequence[str] | None = None
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Returns K names, points of shape (files, K, 3), and a mask of the names in each file.

    The names are `names`, or else all labels, in the order of the file that has the most. Letter
    case and the specimen's name in a label are ignored, unless they distinguish two points.
    """
    for path, landmarks in files.items():
        _refuse_repeated_labels(path, landmarks)
    paths = sorted(files, key=lambda path: len(files[path].names), reverse=True)
    label_lists = [files[path].names for path in paths]
    specimens = [_ENDING.sub("", Path(str(path)).name) for path in paths]
    keys, short = label_keys([names or [], *label_lists], ["", *specimens])
    spellings: dict[str, list[str]] = {}
    for labels in label_lists if names is None else [names]:
        for label in labels:
            spellings.setdefault(keys[label], []).append(label)
    columns = {key: column for column, key in enumerate(spellings)}
    points = np.full((len(files), len(columns), 3), np.nan)
    listed = np.zeros(points.shape[:2], bool)
    for row, landmarks in enumerate(files.values()):
        for label, point in zip(landmarks.names, landmarks.points_mm, strict=True):
            if (column := columns.get(keys[label])) is not None:
                points[row, column], listed[row, column] = point, True
    return _common_names(spellings, short), points, listed


def refuse_differing_copies(files: Mapping[Path, Landmarks]) -> None:
    """A specimen may have its points in two formats, but the files must agree."""
    _, points, _ = match_by_name(files)
    first = next(iter(files))
    for path, other in zip(files, points, strict=True):
        if not np.allclose(points[0], other, rtol=0, atol=_SAME_POINT_MM, equal_nan=True):
            raise InputError(
                f"{first} and {path.name} hold different points for one scan. Remove the older."
            )


def coincident_points(landmarks: Landmarks) -> str | None:
    """Returns a message about the first points that share a position, or None."""
    places: dict[tuple[float, ...], list[str]] = {}
    for name, point in zip(landmarks.names, landmarks.points_mm.tolist(), strict=True):
        if np.isfinite(point).all():
            places.setdefault(tuple(point), []).append(name)
    for place, (first, *others) in places.items():
        if others:
            return (
                f"{first!r} and {others[0]!r} are both at {list(place)}. Is a row written twice, "
                "or do these numbers stand for a point that is not placed?"
            )
    return None


def _refuse_repeated_labels(path: Path, landmarks: Landmarks) -> None:
    first_rows: dict[str, int] = {}
    points = landmarks.points_mm
    for row, name in enumerate(landmarks.names):
        if (first := first_rows.setdefault(name, row)) == row:
            continue
        is_copy = np.array_equal(points[first], points[row], equal_nan=True)
        advice = (
            "The same row is written twice, so remove one."
            if is_copy
            else "Points are matched by name, so give each a label of its own."
        )
        raise InputError(
            f"{path} has more than one point labelled {name!r}: points {first + 1} and {row + 1}. "
            + advice
        )


def _common_names(spellings: Mapping[str, list[str]], short: Mapping[str, str]) -> list[str]:
    """Picks each landmark's commonest spelling, dropping specimen names where files differ."""
    forms = {key: {folded(label) for label in labels} for key, labels in spellings.items()}
    differ = any(len(own) > 1 for own in forms.values())
    names = []
    for key, labels in spellings.items():
        is_agreed = len(labels) > 1 and len(forms[key]) == 1
        choices = [short[label] for label in labels] if differ and not is_agreed else labels
        names.append(key if differ and key.isdecimal() else Counter(choices).most_common(1)[0][0])
    return names


def label_keys(
    label_lists: Sequence[Sequence[str]], specimens: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Maps each label to a key shared by its other spellings, and to itself minus the specimen."""
    short = _without_specimens(label_lists, specimens)
    short = _without_list_names(label_lists, short)
    keys = {label: folded(text) for label, text in short.items()}
    # If two labels in one file get the same key, that key is made more specific in every file.
    for longer in (folded, str):
        shared = {keys[x] for labels in label_lists for x in _clashes(labels, keys.__getitem__)}
        for label in [label for label, key in keys.items() if key in shared]:
            keys[label], short[label] = longer(label), label
    return keys, short


def folded(label: str) -> str:
    """Ignores case, spacing and number format, since tools rewrite 07 as 7, and 7 as 7.0."""
    number = re.fullmatch(r"(\d+)(\.0)?", label)
    return (number[1].lstrip("0") or "0") if number else " ".join(label.casefold().split())


def _clashes(labels: Iterable[str], key: Callable[[str], str]) -> list[str]:
    """Returns the labels that share their key with another label."""
    keys = {label: key(label) for label in labels}
    counts = Counter(keys.values())
    return [label for label in keys if counts[keys[label]] > 1]


def _without_specimens(
    label_lists: Sequence[Sequence[str]], specimens: Sequence[str]
) -> dict[str, str]:
    """Strips a file's name from the start of its labels, unless other files use that prefix."""
    starts = Counter(
        start
        for labels in label_lists
        for start in {
            label[: gap.start()].casefold()
            for label in labels
            for gap in itertools.islice(_GAP.finditer(label), _MOST_WORDS)
        }
    )
    short = {label: label for labels in label_lists for label in labels}
    for labels, specimen in zip(label_lists, specimens, strict=True):
        if specimen and starts[specimen.casefold()] == 1:
            own = re.compile(rf"{re.escape(specimen)}[-_ ]+(?=\w)", re.IGNORECASE)
            short |= {x: x[match.end() :] for x in labels if (match := own.match(x))}
    return short


def _without_list_names(
    label_lists: Sequence[Sequence[str]], short: Mapping[str, str]
) -> dict[str, str]:
    """Shortens each list's name to the words that distinguish it from the file's other lists."""
    parts = {
        label: (tuple(_GAP.split(match[1], _MOST_WORDS)), folded(match[2]))
        for label, text in short.items()
        if (match := _DEFAULT_LABEL.fullmatch(text))
    }

    def number(label: str) -> str:
        return parts[label][1] if label in parts else folded(short[label])

    # Find each file's lists that reuse the same numbers. Bare numbers count as an unnamed list.
    rivals = [
        list(dict.fromkeys(parts[x][0] if x in parts else () for x in _clashes(labels, number)))
        for labels in label_lists
    ]
    kinds: dict[Words, Words] = {}
    known: set[Words] = set()
    for lists in sorted((lists for lists in rivals if len(lists) > 1), key=len, reverse=True):
        for name, kind in zip(lists, _kinds(lists, known), strict=True):
            known.add(_folded_words(kinds.setdefault(_folded_words(name), kind)))
    # A file may hold just one of the lists that the others have.
    for name in {name for name, _ in parts.values()}:
        spans = (span for span in _spans(name) if _folded_words(span) in known)
        kinds.setdefault(_folded_words(name), max(spans, key=len, default=()))
    return dict(short) | {
        label: "-".join(filter(None, ["_".join(kinds[_folded_words(name)]), digits]))
        for label, (name, digits) in parts.items()
    }


def _kinds(lists: Sequence[Words], known: set[Words]) -> list[Words]:
    """Strips the words that all the list names begin with, or else those that they end with."""
    plain = [_folded_words(name) for name in lists]
    first, last = _common_start(plain), _common_start([name[::-1] for name in plain])

    def cut(before: int, after: int) -> list[Words]:
        return [name[before : len(name) - after] for name in lists]

    # A file with fewer lists shares more words, so prefer the cut that gives known kinds.
    cuts = [cut(first, 0 if first else last)]
    cuts += itertools.starmap(cut, itertools.product(range(first + 1), range(last + 1)))
    return max(cuts, key=lambda kinds: len({_folded_words(kind) for kind in kinds} & known))


def _common_start(names: Sequence[Words]) -> int:
    columns = zip(*names, strict=False)
    return len(list(itertools.takewhile(lambda words: len(set(words)) == 1, columns)))


def _spans(name: Words) -> Iterator[Words]:
    """Yields every run of words, latest first, since a name usually starts with the specimen."""
    for end in range(len(name), 0, -1):
        yield from (name[start:end] for start in range(end))


def _folded_words(words: Words) -> Words:
    return tuple(word.casefold() for word in words)
