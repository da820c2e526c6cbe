"""The roles of a training job: one trainer, the collectors and one evaluator."""
