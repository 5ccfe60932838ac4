"""What a study's files tell before any job runs: copies, scanners and scales."""
