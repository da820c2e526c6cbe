# The defaults of a run on an Atari game, which are the paper's.
evolution: {initial_range: 10, initial_deviation: 2}
