"""Plain-torch stand-ins for accelerator-only operators, used by the simulator and by backends that lack them."""
