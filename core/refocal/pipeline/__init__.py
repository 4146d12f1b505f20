"""The resolve, plan and execute stages, for one recording."""
