"""Chooses the flip table, which says what each keypoint becomes in a mirrored image.

A wrong table teaches a model to confuse left and right, while having none only costs some
augmentation. So a table is used only if the keypoint names do not contradict it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keras_landmarks._errors import InputError
from keras_landmarks._tasks.pose.numbering import Words, words_of
from keras_landmarks.io.poses.labels import PoseImage, Skeleton, check_flip

#: Words that always mean a side.
SIDES = (
    ("left", "right"),
    ("links", "rechts"),
    ("linkes", "rechtes"),
    ("linker", "rechter"),
    ("linke", "rechte"),
    ("gauche", "droite"),
    ("gauche", "droit"),
    ("izquierda", "derecha"),
    ("izquierdo", "derecho"),
    ("sinister", "dexter"),
    ("sinistra", "destra"),
    ("sinistro", "destro"),
    ("左", "右"),
)
#: These mean a side only if the opposite name exists too, since L1 is also a vertebra.
SHORT_SIDES = (
    ("l", "r"),
    ("lt", "rt"),
    ("lft", "rgt"),
    ("li", "re"),
    ("sin", "dex"),
    ("izq", "der"),
)
SIDE_OF = {word: side for pair in SIDES for side, word in enumerate(pair)}
#: Left or right with fore, hind, middle, rear, back, upper or lower, in either order.
LIMB_CODES = {code for side in "lr" for end in "fhmrbu" for code in (side + end, end + side)}
MIDLINE = {
    *("nose", "snout", "beak", "bill", "chin", "head", "forehead", "crown", "nape", "neck"),
    *("throat", "thorax", "chest", "withers", "spine", "abdomen", "belly", "body", "trunk"),
    *("torso", "pelvis", "tail", "mid", "middle", "center", "centre", "centroid"),
}
LENGTHWISE = {
    *("base", "tip", "root", "start", "end", "top", "bottom", "upper", "lower", "front", "fore"),
    *("back", "hind", "rear", "anterior", "posterior", "dorsal", "ventral"),
}
#: Only this many letters of a word are tried as its side, so that long words take linear time.
LONGEST_WORD = 40
#: Words that share this many letters at one end may have one stem, as nearknee and offknee do.
STEM = 3
# Three keypoints have a handedness if clockwise and anticlockwise objects differ in number by
# this share of all, and by this many standard deviations. Real labels have some swapped sides.
HANDED_LEAD, HANDED_DEVIATIONS = 0.5, 4


class Mirroring(NamedTuple):
    #: Empty for no mirroring.
    flip: list[int]
    #: Explains why mirroring is off, or why the given table was rejected. Empty if neither is so.
    warning: str = ""


def mirroring(
    skeleton: Skeleton, images: Sequence[PoseImage] = (), asked: Sequence[int] | None = None
) -> Mirroring:
    """Prefers the recipe's table (`asked`), then the label file's, then one made from the names."""
    if asked is not None and not asked:
        return Mirroring([])
    names, given = skeleton.keypoint_names, list(asked or skeleton.flip or [])
    source = "keypoints.flip" if asked else "flip_idx"
    if given:
        if len(given) != len(names):
            raise InputError(f"{source} has {len(given)} entries for {len(names)} keypoints.")
        check_flip(given, len(names))
    words = [words_of(name) for name in names]
    partners = _partners(words)
    own = [partners.get(index, index) for index in range(len(names))]
    doubt = _class_fault(skeleton, own) or _doubt(names, words, partners)
    if not given:
        advice = "Set keypoints.flip to have it."
        return Mirroring([], f"No mirroring: {doubt}. {advice}") if doubt else Mirroring(own)

    fault = _class_fault(skeleton, given) or _name_fault(names, words, partners, given)
    # Roboflow writes the identity table when the user has not made one.
    unchecked = not asked and given == sorted(given) and any(_twins(words, partners))
    if not fault and unchecked and _have_handedness(images):
        fault = "it swaps nothing, though most labelled objects have the same handedness"
    if not fault:
        return Mirroring(given)
    instead = "Nothing is mirrored" if doubt else f"The names give {own}, which is used"
    warning = f"The flip table {given} of {source} is not used: {fault}. {instead}."
    advice = " Set keypoints.flip to choose a table." * bool(doubt)
    return Mirroring([] if doubt else own, warning + advice)


def _partners(words: list[Words]) -> dict[int, int]:
    """Pairs the names that are each other's mirror image. Ambiguous matches are left out."""
    places = defaultdict(list)
    for index, name in enumerate(words):
        places[name].append(index)
    found = {}
    for index, name in enumerate(words):
        for spellings in (_with_words_swapped(name), _with_a_letter_swapped(name)):
            matches = {at for other in spellings if other != name for at in places.get(other, [])}
            if matches:
                found[index] = matches
                break
    return {
        index: other
        for index, (other, *more) in found.items()
        if not more and found.get(other) == {index}
    }


def _with_words_swapped(name: Words) -> Iterator[Words]:
    for left, right in (*SIDES, *SHORT_SIDES):
        other = {left: right, right: left}
        if other.keys() & name:
            yield tuple(other.get(word, word) for word in name)


def _with_a_letter_swapped(name: Words) -> Iterator[Words]:
    """LF_paw, paw_HR, lwrist and flpaw hold their side in one letter of a word."""
    for at, word in enumerate(name):
        for letter in range(min(len(word), LONGEST_WORD)):
            if word[letter] in "lr":
                swapped = word[:letter] + "rl"["lr".index(word[letter])] + word[letter + 1 :]
                yield (*name[:at], swapped, *name[at + 1 :])


def _side(name: Words) -> int | None:
    sides = {SIDE_OF[word] for word in name if word in SIDE_OF}
    return sides.pop() if len(sides) == 1 else None


def _doubt(names: list[str], words: list[Words], partners: dict[int, int]) -> str:
    """Explains why the names alone do not give a reliable table. Returns "" if they do."""
    if not partners:
        return "the keypoints' names show no pairs"
    marks = {word for pair in (*SIDES, *SHORT_SIDES) for word in pair} | LIMB_CODES
    for index, name in enumerate(words):
        if index not in partners and marks.intersection(name):
            return f"{names[index]!r} names a side, but has no one partner"
    for first, second in _twins(words, partners):
        return f"{names[first]!r} and {names[second]!r} may be a left and a right"
    return ""


def _twins(words: list[Words], partners: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Finds unpaired names that may be two sides, like paw1 and paw2 but not tail1 and tail2."""
    seen: dict[tuple[Words, Words], int] = {}
    for index, name in enumerate(words):
        for stem in () if index in partners else _stems(name):
            first = seen.setdefault(stem, index)
            if first != index:
                yield first, index


def _stems(name: Words) -> Iterator[tuple[Words, Words]]:
    """Yields the words before and after each part of the name that might mean a side."""
    sideless = MIDLINE | LENGTHWISE
    for at, word in enumerate(name):
        rest = {*name[:at], *name[at + 1 :]}
        if word in sideless or (rest & MIDLINE and rest <= sideless):
            continue
        if rest or len(word) < STEM or word.isdecimal():
            yield name[:at], name[at + 1 :]
        elif not word.startswith(tuple(MIDLINE)):
            yield (word[:STEM], ""), ()
            yield (), ("", word[-STEM:])


def _name_fault(
    names: list[str], words: list[Words], partners: dict[int, int], flip: list[int]
) -> str:
    for index, other in enumerate(flip):
        does = f"it turns {names[index]!r} into {names[other]!r}"
        if index == other:
            does = f"it leaves {names[index]!r} as it is"
        if partners.get(index, other) != other:
            return f"{does}, though its partner is {names[partners[index]]!r}"
        if _side(words[index]) is not None and _side(words[index]) == _side(words[other]):
            return f"{does}, on the same side"
        parts = set(words[index])
        if index != other and parts & MIDLINE and parts <= MIDLINE | LENGTHWISE:
            return f"{does}, though it lies on the midline"
    return ""


def _class_fault(skeleton: Skeleton, flip: list[int]) -> str:
    """A mirrored object keeps its label, so mirroring must not change its class or keypoint set."""
    words = [words_of(name) for name in skeleton.class_names]
    for index in _partners(words):
        return f"the class {skeleton.class_names[index]!r} would be another in a mirror"
    for name, own in zip(skeleton.class_names, skeleton.class_keypoints, strict=True):
        if {flip[index] for index in own} != set(own):
            return f"the class {name!r} lacks the partner of one of its keypoints"
    return ""


def _have_handedness(images: Sequence[PoseImage]) -> bool:
    """Whether some three keypoints mostly wind one way, as two ears and a nose do from above."""
    objects = [points for image in images for points in image.keypoints]
    if not objects:
        return False
    points = np.array(objects[:: len(objects) // 1000 + 1]) @ [1, 1j]
    triples = np.random.default_rng(0).integers(points.shape[1], size=(3, 1000))
    first, second, third = (points[:, corner] for corner in triples)
    windings = ((second - first).conj() * (third - first)).imag
    lead = np.abs((windings > 1e-6).sum(axis=0) - (windings < -1e-6).sum(axis=0))
    counts = np.isfinite(windings).sum(axis=0)
    return bool((lead > np.maximum(HANDED_LEAD * counts, HANDED_DEVIATIONS * counts**0.5)).any())
