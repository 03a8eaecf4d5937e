"""STAMP (Park, Park and Park, 2024): its models and checks on the fused ops."""

from .task import fit, load

__all__ = ["fit", "load"]
