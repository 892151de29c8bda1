"""The client of an MCP server. It runs in the server's jail, so the supervisor parses none of the protocol."""
