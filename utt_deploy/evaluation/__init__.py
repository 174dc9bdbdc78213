"""Running a tracker over a data set, and scoring the results."""
