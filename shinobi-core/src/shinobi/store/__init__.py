"""What shinobi keeps on disk, in `.shinobi/`. `docs/store.md` has the formats."""

STORE = ".shinobi"
#: A variable that holds the id which a run has on the host that sent it here.
REMOTE_RUN = "_SHINOBI_REMOTE_RUN"
