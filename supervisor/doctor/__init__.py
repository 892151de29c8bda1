"""Trying each guarantee for real, on scratch files and listeners of its own."""
