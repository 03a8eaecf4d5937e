"""Both papers' tables."""
