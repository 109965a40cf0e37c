"""From a trained model to a Triton repository, and scoring with one."""
