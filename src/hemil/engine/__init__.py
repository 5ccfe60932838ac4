"""What is out of date, and how that work is batched and given devices."""
