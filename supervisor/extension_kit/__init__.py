"""This folder is each extension's PYTHONPATH. Nothing in it imports moh or a library."""
