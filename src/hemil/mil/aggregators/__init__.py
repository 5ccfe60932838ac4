"""The aggregators, one a file. `hemil.config.aggregators.KINDS` lists them."""
