"""The actor, the trainer and the evaluator, and the messages between them."""
