"""Running the fitting procedure in Lightning."""
