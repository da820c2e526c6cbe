"""The roles of an AlphaZero job: self-play workers, trainers, an evaluator and a monitor."""
