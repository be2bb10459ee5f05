"""Work with the sweeps that earlier commands left behind: find, follow and rerun them."""
