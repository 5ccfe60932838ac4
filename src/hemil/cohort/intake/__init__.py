"""From a folder of slides and the label tables that people have, to the rows of a sheet."""
