"""The parts of the self-check. Shrunken limits send its small data down the paths of large data."""
