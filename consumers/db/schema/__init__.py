"""What a store holds: its tables, each part's share of the state, and its views."""
