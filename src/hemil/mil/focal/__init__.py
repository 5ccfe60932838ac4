"""The focal branch of the default aggregator, for labels that a few tiles decide."""
