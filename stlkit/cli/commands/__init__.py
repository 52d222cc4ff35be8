"""One module per command. Each defines `run_command`, and imports slow modules lazily to keep `--help` fast."""
