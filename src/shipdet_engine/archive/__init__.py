"""Many scenes to one output folder: finding, naming, resuming and spreading them."""
