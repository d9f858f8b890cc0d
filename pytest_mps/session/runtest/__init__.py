"""Running each test, and giving pytest its reports. Start at `loop`."""
