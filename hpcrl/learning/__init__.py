"""Functions and network blocks that several applications use."""
