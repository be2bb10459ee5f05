"""The stored format: points, results, devices, and the sweep folder that holds them."""
