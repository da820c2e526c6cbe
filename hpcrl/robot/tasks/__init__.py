"""The environments: their wrappers, goals and camera, and recording images of them."""
