"""The format of a fit, an ArviZ DataTree: how it is written, and how it is read."""
