"""Tables, plots and pages on one run, and on a sweep."""
