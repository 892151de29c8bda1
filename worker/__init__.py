"""Doing what was approved, inside a jail, behind a framed pipe."""
