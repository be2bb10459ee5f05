# One upload, `iterations` launches and one download, divided by `iterations`.
mode: amortized
