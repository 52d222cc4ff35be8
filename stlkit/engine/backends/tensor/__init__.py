"""The torch backend: exact or smooth robustness with gradients, on any device."""
