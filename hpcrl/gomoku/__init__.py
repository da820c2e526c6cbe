"""AlphaZero for Gomoku."""
