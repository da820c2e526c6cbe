"""The Gomocup protocol, from the engine's side and from the manager's."""
