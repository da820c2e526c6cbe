"""The rules of Gomoku, and the lines and shapes on its board."""
