"""The pose task: every object of an image, with its box and keypoints."""
