"""STAMP (Park, Park and Park, 2024): its models, benchmarks and checks on the fused ops."""

from .benchmarks import DATASETS, PAPER, load
from .models import FIRST, MODELS
from .training import fit

__all__ = ["DATASETS", "FIRST", "MODELS", "PAPER", "fit", "load"]
