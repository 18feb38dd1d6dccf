"""The user cache: its rules, its two sources, its tables, and the work that keeps them equal."""
