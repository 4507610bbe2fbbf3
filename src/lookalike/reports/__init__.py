"""Tables, plots and contact sheets, made from plain data."""
