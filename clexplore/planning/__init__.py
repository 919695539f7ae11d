"""From what the user asked for to concrete launches."""
