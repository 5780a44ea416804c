"""How often a default run fails its verdict, and how often it passes while it is wrong."""
