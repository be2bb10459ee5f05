# Upload, launch and download, by the host's clock.
mode: system
