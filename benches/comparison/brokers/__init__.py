"""How each broker is installed, set up and started."""
