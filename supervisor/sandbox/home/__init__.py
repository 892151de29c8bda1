"""The private home, `~` for commands: a stand-in for the person's, with their settings and their installations.

Every path means the same file inside as outside. So settings are copied, and installations are linked to.
"""
