"""What keeps one client from holding up the others, or from exhausting the process."""
