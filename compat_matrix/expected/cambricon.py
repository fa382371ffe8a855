"""What Cambricon's Python layer meets over its mock."""

from . import Limit

LIMITS = [
    Limit("the mock has no graphs", "mlu:wheel", "graph_replay", "MOCK LIMIT"),
    Limit(
        "the plugin's DataLoader is a copy of torch 2.4's, and does not fit a later torch",
        "mlu:wheel",
        "loader_workers",
        "no attribute '_in_order'",
    ),
]
