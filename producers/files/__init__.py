"""Files, folders and pipes, in every form in which ledgers are saved."""
