"""Users' own tables: edge lists, node files and results. These names need no torch."""

from ..settings import EdgeOptions
from .edges import read_events

__all__ = ["EdgeOptions", "read_events"]
