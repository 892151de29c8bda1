"""One module for each `moh` command, each with `main(args) -> int`."""
