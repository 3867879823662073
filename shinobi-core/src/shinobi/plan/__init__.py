"""A recipe as one flat plan of tasks, which the dry run and the scheduler both read."""

from shinobi.plan.access import Access, Mode
from shinobi.plan.building import Plan
from shinobi.plan.nodes import Close, Group, Node, State
from shinobi.plan.overrides import Overrides
from shinobi.plan.tasks import Task

__all__ = ["Access", "Close", "Group", "Mode", "Node", "Overrides", "Plan", "State", "Task"]
