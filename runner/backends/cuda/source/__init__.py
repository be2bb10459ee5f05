"""From CUDA source text to a cubin and the facts about its kernels. Nothing here needs a card."""
