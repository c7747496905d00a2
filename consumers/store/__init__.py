"""Where ledgers and totals are kept. A store only loads and saves: the rules live outside it."""
