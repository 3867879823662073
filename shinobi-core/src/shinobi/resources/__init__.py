"""What a step needs, what the machine has, and who may start."""

from shinobi.resources.budget import Budget
from shinobi.resources.cgroups import delegated_controllers
from shinobi.resources.detection import ResourceBudget, detect_budget
from shinobi.resources.footprint import Resources, format_size, parse_size

__all__ = [
    "Budget",
    "ResourceBudget",
    "Resources",
    "delegated_controllers",
    "detect_budget",
    "format_size",
    "parse_size",
]
