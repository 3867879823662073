"""What a plugin for a cluster builds on."""

from shinobi.backends.sites import Address, Site
from shinobi.clusters.launcher import ClusterLauncher, Ticket
from shinobi.clusters.linking import LinkingLauncher, Links, Script
from shinobi.clusters.programs import CommandError, ask, patiently

__all__ = [
    "Address",
    "ClusterLauncher",
    "CommandError",
    "LinkingLauncher",
    "Links",
    "Script",
    "Site",
    "Ticket",
    "ask",
    "patiently",
]
