"""The kinds of aggregator, one a file. `hemil.config.aggregators.KINDS` lists them.

Every job reads the settings, so a file imports torch only within `network()`.
"""
