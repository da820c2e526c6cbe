"""The actors, the trainers and the inference role, and what they send each other."""
