"""The built-in components. Each package registers through the public hooks, as any plugin does."""
