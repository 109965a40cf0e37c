"""What a run stores: its folder, manifests, plan, model files and checkpoints."""
