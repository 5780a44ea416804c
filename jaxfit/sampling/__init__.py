"""Warm-up and BlackJAX NUTS on a flat vector, over chains and devices."""
