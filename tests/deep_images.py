"""A camera's picture, and the values that files hold beside its measurements."""

import numpy as np


def cells(brightest=3500, size=96):
    """(size, size, 1) uint16: soft discs on a noisy offset."""
    rows, columns = np.mgrid[:size, :size] % 32 - 16
    levels = 0.05 + 0.9 / (1 + np.exp(np.hypot(rows, columns) - 9))
    noise = np.random.default_rng(0).normal(0, 0.005, levels.shape)
    return (brightest * (levels + noise)).round().astype("uint16")[..., None]


def _with(where, value):
    def spoil(pixels):
        spoiled = pixels.copy()
        spoiled[where] = value
        return spoiled

    return spoil


def _blended_rim(pixels):
    share = (np.hypot(*np.mgrid[-48:48, -48:48]) - 44).clip(0, 1)[..., None]
    return (pixels * (1 - share) + 60000 * share).round().astype(pixels.dtype)


_RNG = np.random.default_rng(1)
_SPECKS = _RNG.random((96, 96)) < 0.02
SPOILS = {
    "three hot pixels": _with(([3, 40, 70], [5, 60, 33]), 65535),
    "hot pixels of any value": _with(_SPECKS, _RNG.integers(5000, 65535, (_SPECKS.sum(), 1))),
    "dead pixels": _with(_SPECKS, 0),
    "a hot column": _with(np.s_[:, 31], _RNG.integers(5000, 65535, (96, 1))),
    "a cosmic ray": _with(np.s_[30:33, 30:33], _RNG.integers(5000, 65535, (3, 3, 1))),
    "a burnt-out patch": _with(np.s_[25:40, 20:44], 65535),
    "a round field of view": _with(np.hypot(*np.mgrid[-48:48, -48:48]) > 44, 20001),
    "a blended rim": _blended_rim,
    "two bars": lambda pixels: _with(np.s_[:9], 5000)(_with(np.s_[60:], 65535)(pixels)),
    "black padding": _with(np.s_[:, 40:], 0),
}
