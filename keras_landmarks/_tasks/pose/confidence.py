"""Sets the support that a keypoint needs, so that nearly all visible ones are confident."""

import numpy as np

from keras_landmarks._tasks.pose.tally import Tally

#: The detector that is scored during training has this `half_mass`.
USUAL_HALF_MASS = 5.0
#: New scenes get fewer votes than held-back ones, so the most that is asked for is about half.
LEAST_HALF_MASS, MOST_HALF_MASS = 1.0, 6.5
#: This share of the labelled keypoints may fall below a confidence of 0.5.
DOUBTED = 0.025


def fitted_half_mass(tally: Tally) -> float:
    confidences = tally.confidences[np.isfinite(tally.errors)]
    if not confidences.size:
        return USUAL_HALF_MASS
    lowest = np.quantile(confidences, DOUBTED)
    votes = USUAL_HALF_MASS * np.sqrt(lowest / (1 - lowest + 1e-6))
    return round(float(np.clip(votes, LEAST_HALF_MASS, MOST_HALF_MASS)), 2)
