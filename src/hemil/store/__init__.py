"""Reading and writing what hemil stores."""

from hemil.store.bags import Bag, read_bag, write_bag
from hemil.store.files import (
    Row,
    atomic,
    check_format,
    read_json,
    read_table,
    remove,
    write_json,
    write_table,
    write_text,
)
from hemil.store.predictions import Prediction, read_prediction, write_prediction
from hemil.store.results import Results

__all__ = [
    "Bag",
    "Prediction",
    "Results",
    "Row",
    "atomic",
    "check_format",
    "read_bag",
    "read_json",
    "read_prediction",
    "read_table",
    "remove",
    "write_bag",
    "write_json",
    "write_prediction",
    "write_table",
    "write_text",
]
