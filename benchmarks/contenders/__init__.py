"""One program for each contender. Each takes the options of `task.Task`, and can be run alone."""
