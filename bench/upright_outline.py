"""Fit the weights of `is_likely_inverted`: python -m bench.upright_outline DATA_DIRECTORY"""

import sys
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression

from edgeclf_runtime.kiosk.detection.orientation import compute_outline_features

MASK_SIDE = 80


def iterate_masks(data_directory):
    with zipfile.ZipFile(data_directory / "clothing-masks.zip") as masks:
        names = set(masks.namelist())
        for path in sorted((data_directory / "clothing/train").glob("*/*")):
            if f"{path.stem}.png" in names:
                mask = Image.open(masks.open(f"{path.stem}.png")).convert("L").resize(Image.open(path).size)
                mask.thumbnail((MASK_SIDE, MASK_SIDE))
                yield np.asarray(mask) > 127


if __name__ == "__main__":
    features = np.array([compute_outline_features(mask, 0) for mask in iterate_masks(Path(sys.argv[1]))])
    upright = features.reshape(len(features), -1)
    model = LogisticRegression(alpha=1 / 30, fit_intercept=False)
    model.fit(np.concatenate([upright, -upright]), np.repeat([1, 0], len(upright)))
    print(model.coef_.reshape(features.shape[1:]).round(1).tolist())
