# python -m runner experiment=quickstart
# What tiling and register blocking gain in a matrix product, on and off the tile.
kernel: matmul
variant: [naive, tiled, default]
size: [128, 250, 512]
