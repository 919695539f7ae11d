"""A cell or a command line: its options, and what they ask for."""
