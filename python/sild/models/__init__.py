"""SILD and its baselines."""
