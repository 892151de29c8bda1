"""The wire protocols: how each writes a request and streams a reply."""
