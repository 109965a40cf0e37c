"""Usage: MODEL INPUTS.npz SCORES.npy. It uses nothing of ctrflow."""

import sys

import numpy as np
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
np.save(sys.argv[3], model.signatures["serving_default"](**np.load(sys.argv[2]))["score"])
