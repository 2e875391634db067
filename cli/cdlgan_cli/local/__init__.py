"""The servers on this machine: starting them, and finding them."""
