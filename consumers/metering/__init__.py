"""Meter readings: from transactions, into hourly and daily buckets, and out again as volumes."""
