"""The CUDA back end. It builds with NVRTC, so it needs a driver but no toolkit."""
