"""Charts of an outcome: its signals, and the truth of its subformulas."""
