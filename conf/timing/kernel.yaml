# One launch, with the data already on the device, by device events.
mode: kernel
