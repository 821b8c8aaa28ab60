"""Makes a detector of the UNet: a box around each object of its mask."""

import numpy as np
from scipy import ndimage, special


def boxes(outputs: dict[str, np.ndarray]) -> dict[str, list]:
    """An object's score is the mean probability of its pixels."""
    chance = special.softmax(outputs["logits"][0], 0)[1]
    patches, _ = ndimage.label(ndimage.binary_opening(chance > 0.5))
    found = ndimage.find_objects(patches)
    return {
        "boxes": [[columns.start, rows.start, columns.stop, rows.stop] for rows, columns in found],
        "scores": [chance[patches == index + 1].mean() for index in range(len(found))],
    }
