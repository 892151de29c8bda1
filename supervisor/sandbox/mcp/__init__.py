"""MCP servers: what each is started with, its jail, and its life."""
