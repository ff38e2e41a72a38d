"""What models and label files assume about keypoints."""

#: A keypoint's OKS sigma, or tolerance, unless another is given.
DEFAULT_SIGMA = 0.05
