# Time the upload, one launch and the download together, with the host's clock.
mode: system
