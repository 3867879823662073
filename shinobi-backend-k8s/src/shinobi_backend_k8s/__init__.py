"""Runs shinobi's steps as Kubernetes Jobs."""
