"""`benchpy net`: layers that feed each other, checked one by one and timed as one step."""
