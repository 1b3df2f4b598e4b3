"""From a user's table to numbers, and from numbers to bin codes."""
