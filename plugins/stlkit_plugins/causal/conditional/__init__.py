"""The `conditional` graph builder: selects the terms of other signals that predict each signal's next value."""
