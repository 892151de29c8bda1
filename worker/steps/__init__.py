"""The steps that run inside the jail, one for each request."""
