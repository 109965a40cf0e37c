"""Files that an export copies to `model.py`. They run inside Triton, without ctrflow."""
