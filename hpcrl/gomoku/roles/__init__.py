"""The four roles of a Gomoku run, a module each, so that only trainers import torch."""
