"""The steps from sheets to a report."""
