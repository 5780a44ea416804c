"""Several modes: the search for them, a mixture that covers them, and jumps between them."""
