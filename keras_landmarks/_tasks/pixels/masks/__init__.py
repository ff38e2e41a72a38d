"""Reading masks, and working out what their values mean."""
