"""A client of the engine that an editor drives, over version 1 of the Agent Client Protocol."""
