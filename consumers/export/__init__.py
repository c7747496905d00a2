"""Ledgers as tables: JSON Lines, CSV, Parquet and Arrow."""
