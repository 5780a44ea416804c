"""jaxfit against nutpie, NumPyro, Stan and BlackJAX by hand. They need the `bench` extra."""
