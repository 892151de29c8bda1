"""Reports over saved conversations."""
