"""Components that the applications share: policies, episodes, evaluation and replay."""
