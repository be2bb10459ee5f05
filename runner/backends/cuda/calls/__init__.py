"""What a manifest's `call` gets on CUDA, and how libraries such as PyTorch take it."""
