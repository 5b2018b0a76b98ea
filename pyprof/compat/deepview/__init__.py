"""DeepView.Profile and Skyline: their SQLite reports and their JSON."""
