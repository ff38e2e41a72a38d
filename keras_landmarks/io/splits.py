"""What users call the parts of a data set."""

SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test",),
}
SPLIT_WORDS = {word: split for split, words in SPLIT_NAMES.items() for word in words}
