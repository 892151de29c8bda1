"""The event log, which is the conversation, and the views of it."""
