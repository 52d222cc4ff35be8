"""The backends that execute a plan: on rows of numpy arrays, on pieces of continuous time, and on torch tensors."""
