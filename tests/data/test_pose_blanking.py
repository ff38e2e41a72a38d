import numpy as np

from keras_landmarks.data.pose_augmentation import blank_out

SIDE = 48


def test_labels_stay_only_where_their_objects_still_show():
    view = np.full((SIDE, SIDE, 3), 10, np.uint8)
    centres = np.array([[x, y] for x in (6, 24, 42) for y in (6, 24, 42)])
    for x, y in centres:
        view[y - 3 : y + 3, x - 3 : x + 3] = (250, 10, 130)
    labels = {"boxes": np.hstack([centres - 3, centres + 3]), "keypoints": centres[:, None] + 0.0}
    counts = set()
    for seed in range(200):
        shown, kept = blank_out(view, labels, np.random.default_rng(seed))
        x, y = kept["keypoints"][:, 0].astype(int).T
        red, green, blue = shown[y, x].astype(int).T
        assert (red - green > 40).all() and (red > blue).all()
        # Whatever is left as it was keeps its label.
        assert len(x) >= (shown[centres[:, 1], centres[:, 0]] == view[6, 6]).all(axis=1).sum()
        counts.add(len(x))
    assert counts == {0, 3, 6, 9}
