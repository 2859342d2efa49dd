"""What is kept on disk: task files, unfinished runs, and their older formats."""
