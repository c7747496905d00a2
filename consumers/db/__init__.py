"""SQLite and PostgreSQL behind one interface. A database only loads and saves: the rules live outside it."""
