"""What a plugin for a cluster builds on."""

from shinobi.backends.sites import Address, Site
from shinobi.clusters.launcher import ClusterLauncher, Ticket
from shinobi.clusters.programs import CommandError, ask

__all__ = ["Address", "ClusterLauncher", "CommandError", "Site", "Ticket", "ask"]
