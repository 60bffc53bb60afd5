"""Training on Lightning and Hydra.

Nothing is imported here, so that the command line can report a wrong key before Lightning loads.
"""
