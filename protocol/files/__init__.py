"""Reading files and folders, and the patterns that pick from them."""
