"""The parts of apex.contrib that programs try before their own fallbacks."""
