"""Everything that knows Hydra: the keys, their grammar, composition and the sweeper plugin."""
