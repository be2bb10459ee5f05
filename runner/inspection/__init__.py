"""The `inspect` verb: explain one point, and save what is needed to study it further."""
