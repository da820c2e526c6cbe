"""`hpcrl alphazero`: the rules, network and search for a game that only Python can play."""
