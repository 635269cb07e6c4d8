"""The command line, the launcher and the experiment tools."""
