"""Making, moving, saving and loading tensors, and what they say about where they are."""
