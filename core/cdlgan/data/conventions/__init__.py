"""What the names of files and folders mean, as people and other tools use them."""
