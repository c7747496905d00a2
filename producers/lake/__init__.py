"""Data lakes, as SEP-54 lays them out."""
