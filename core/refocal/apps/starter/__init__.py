"""The recipe that `refocal init` starts."""
