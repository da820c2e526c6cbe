"""Players, and the Gomocup protocol."""
