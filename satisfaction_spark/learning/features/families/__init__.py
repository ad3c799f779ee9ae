"""Feature families. Each module here declares a `FAMILY`, which tasks list by the module's name."""
