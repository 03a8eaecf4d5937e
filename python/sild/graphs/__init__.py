"""The kinds of graph, and what is computed from one with no training."""
