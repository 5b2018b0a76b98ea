"""One module for each part of a training program that is followed."""
