"""AlphaZero (Silver et al. 2018) for a two-player, zero-sum game, which `game.Game` describes."""
