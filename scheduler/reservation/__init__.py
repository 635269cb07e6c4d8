"""Choosing the room that a blocked unit keeps. queue/reserving.py decides whose turn it is."""
