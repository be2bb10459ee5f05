"""The interface to a device's driver, and one package for each driver."""
