"""The autoscaler: a controller that asks a scheduler of its own which new nodes would start waiting work.

controller.py   what to write, and when
planning.py     which nodes to add, found by trials
offers.py       the sets of nodes that are worth a trial
trials.py       the scheduler, with imagined nodes
idle.py         how long nodes have had no work
marks.py        how a Node says that it is starting, or about to go
"""
