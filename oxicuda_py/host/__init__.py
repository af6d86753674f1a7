"""Services of the host machine that every layer uses: threads, memory, files, compiled code."""
