"""What every container runtime needs, so that a plugin only spells its engine's command line."""

from shinobi.containers.references import Reference, registry_digest
from shinobi.containers.runtime import ContainerRuntime, Image, Launch, mount_option

__all__ = ["ContainerRuntime", "Image", "Launch", "Reference", "mount_option", "registry_digest"]
