"""What differs between the tasks. `task.py` is their interface, and `registry.py` lists them."""
