"""Users' own tables: edge lists, node files and results. Imports polars and numpy, never torch."""

from .edges import inspect, read_events, read_pairs
from .events import Events
from .nodes import Labels, cut_node_times, read_features, read_labels, read_node_times
from .options import EdgeOptions, add_edge_arguments
from .timeline import Timeline
from .write import write_table

__all__ = [
    "EdgeOptions",
    "Events",
    "Labels",
    "Timeline",
    "add_edge_arguments",
    "cut_node_times",
    "inspect",
    "read_events",
    "read_features",
    "read_labels",
    "read_node_times",
    "read_pairs",
    "write_table",
]
