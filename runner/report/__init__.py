"""The HTML report: one file that opens anywhere, with no server and no network."""
