"""Models from elsewhere, as posteriors. A library is imported only when its bridge is called."""
