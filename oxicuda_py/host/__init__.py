"""The machine, as every layer uses it: threads, memory, files and compiled code."""
