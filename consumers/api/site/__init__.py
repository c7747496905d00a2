"""The pages that `headerlast serve` gives to a browser."""
