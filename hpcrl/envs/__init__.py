"""Construction of gymnasium environments."""
