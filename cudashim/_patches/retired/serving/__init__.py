"""How records are put in place. Nothing here knows of any one interface."""
