"""Training in TensorFlow, on plain variables and compiled steps. Nothing here imports torch."""
