"""The commands of the `hemil` front end, one a file."""
