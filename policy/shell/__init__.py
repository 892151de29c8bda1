"""What a piece of shell text would run and open, and the verdict on it."""
