"""Tab completion: the script for each shell, and the candidates that those scripts ask for."""
