"""What the commands of Gomoku and of the other games share."""
