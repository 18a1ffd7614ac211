"""Writes digits.npz beside this file: scikit-learn's copy of the UCI handwritten digits."""

from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

images, labels = load_digits(return_X_y=True)
np.savez(Path(__file__).with_name("digits.npz"), images=(images / 16).astype("float32"), labels=labels)
