"""Watch what a device is doing: its clock, power and temperature, and other programs' use of it.

Telemetry is not part of a back end, because one vendor's library serves every API that reaches the
card. Nothing here changes a setting of a device.
"""
