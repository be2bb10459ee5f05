"""The functions that the command line's verbs run. `cli.usage.VERBS` lists them."""
