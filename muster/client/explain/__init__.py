"""`muster explain`: what the objects say (objects.py), what the components add (live.py), and words.py."""

from muster.client.explain.live import explain
from muster.client.explain.words import in_words

__all__ = ["explain", "in_words"]
