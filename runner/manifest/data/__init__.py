"""The data files that an `init` names: reading them, and the dims that their shapes determine."""
