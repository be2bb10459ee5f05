# Time one upload, `iterations` launches and one download, and divide the total by `iterations`.
mode: amortized
