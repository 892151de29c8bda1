"""What is allowed: actions, rules and verdicts. Nothing here does I/O."""
