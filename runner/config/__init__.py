"""The runner's configuration: its keys, their syntax, and composing them with Hydra.

No other package of the runner imports Hydra or OmegaConf.
"""
