"""The rules that explain a result, each with its evidence and what to try."""
