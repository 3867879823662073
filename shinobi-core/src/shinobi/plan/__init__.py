"""A recipe as one flat plan of tasks, which the dry run and the scheduler both read."""

from shinobi.plan.access import Access, Mode
from shinobi.plan.building import Plan
from shinobi.plan.nodes import Close, Group, Node, State, Task
from shinobi.plan.overrides import Overrides

__all__ = ["Access", "Close", "Group", "Mode", "Node", "Overrides", "Plan", "State", "Task"]
