"""Write the HTML report: a single file that opens without a server or a network."""
