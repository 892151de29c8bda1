"""`moh wrap`: an interactive program, such as another agent, in the jail."""
