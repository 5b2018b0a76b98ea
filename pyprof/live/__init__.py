"""Running the user's code, always in a child process."""
