"""`hemil doctor`: a little of each kind of work on each device, compared with the CPU."""
