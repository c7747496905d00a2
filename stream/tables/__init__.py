"""What a ledger holds, as users see it. All of it is read from the columns."""
