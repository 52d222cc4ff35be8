"""Searches for the inputs with which a simulated system violates a requirement."""
