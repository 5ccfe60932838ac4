"""The layers that aggregators are built from."""
