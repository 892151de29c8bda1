"""Secrets that commands use and never see: the vault holds the values, and the edge puts them into requests."""
