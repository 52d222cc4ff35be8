"""The continuous-time backend: a network of nodes, each of which appends to a queue of constant pieces.

One network serves complete logs and streams. Equal neighbouring pieces are merged, and no operator emits more pieces
than it receives plus one, so time and memory are linear in the number of changes at any depth of nesting.
"""
