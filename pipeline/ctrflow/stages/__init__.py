"""One function for each stage. It reads earlier stages' files, and writes its own folder.

Each imports its heavy packages only once it has found that there is work to do.
"""
