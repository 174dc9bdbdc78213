"""The commands. They parse arguments and call the library."""
