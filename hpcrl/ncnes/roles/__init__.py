"""The coordinator, which plans each generation, and the evaluators, which play and update."""
