"""Runs shinobi's steps as Slurm jobs, or submits a whole recipe."""
