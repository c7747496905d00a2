"""Input that arrives as it is written: core's FIFO, standard input, or a file that grows."""
