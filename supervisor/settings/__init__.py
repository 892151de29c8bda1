"""Configuration files, flags and consent, merged into one frozen value."""
