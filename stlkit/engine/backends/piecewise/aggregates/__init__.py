"""Aggregates in continuous time. A comparison that contains any becomes one host node of the network.

The host divides time into cells, in each of which every aggregate has a closed form. It evaluates the comparison at
both ends of each cell, and adds a breakpoint wherever its truth changes.
"""
