"""What the command line does to a store. None of it needs the code that defined a batch."""
