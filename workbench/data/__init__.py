"""What a task and a data set are. Knows no task by name, and nothing about models."""
