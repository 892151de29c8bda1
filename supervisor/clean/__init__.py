"""What moh keeps for each project, and removing it."""
