"""Helpers for building a cab's models by hand."""

from shinobi.schema.modelgen import build_model, sanitize_unique
from shinobi.schema.params import merge_field_meta, merge_param_meta

__all__ = ["build_model", "merge_field_meta", "merge_param_meta", "sanitize_unique"]
