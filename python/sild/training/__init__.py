"""The one training loop, its run folders and its ranks."""
