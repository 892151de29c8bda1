"""Deciding and talking: the gate, the agent loop, model services, conversations and the interface."""
