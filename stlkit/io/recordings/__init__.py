"""Files of separately timed channels, which are listed from metadata and decoded on request."""
