"""What `hpcrl gomoku` does with a trained model, a module for each command."""
