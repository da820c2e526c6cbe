"""A task as the model sees it, its environments, and the still background of its images."""
