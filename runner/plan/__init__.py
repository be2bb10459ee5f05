"""From a command line to points, their order and their ids. No device is opened here."""
