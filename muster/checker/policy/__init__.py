"""The invariants of scheduling policy: not whether a decision was safe, but whether it was the right one.

Each finding is a proof. It shows a better choice that was open in every state the scheduler could have seen.
"""
