"""What shinobi keeps on disk, in `.shinobi/`. `docs/store.md` has the formats."""

STORE = ".shinobi"
