"""Planning jails and talking to the workers in them."""
