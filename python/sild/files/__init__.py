"""Users' own tables: edge lists, node files and results. These names need no torch."""

from .edges import read_events, read_pairs, scan_events
from .events import Events
from .options import EdgeOptions, add_edge_arguments
from .timeline import Timeline
from .write import write_table

__all__ = [
    "EdgeOptions",
    "Events",
    "Timeline",
    "add_edge_arguments",
    "read_events",
    "read_pairs",
    "scan_events",
    "write_table",
]
