"""The workflow's logic: which work is due (`planner`), and doing it (a module a stage)."""
