# Time one launch with the device's profiling events. The data is already on the device.
mode: kernel
