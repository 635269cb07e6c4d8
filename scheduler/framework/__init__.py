"""The extension points, and the code that runs the plugins of a profile."""
