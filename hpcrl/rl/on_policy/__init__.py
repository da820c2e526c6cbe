"""The on-policy learner, under the actor-critic and the robot's PPO.

An application describes its run as a `setup.Setup`, and builds the roles in `roles` from that. Actors send
rollouts to trainers, which learn by PPO, V-trace, ELF's loss or a method of the user's own.
"""
