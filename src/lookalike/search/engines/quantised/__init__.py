"""Ranking quantised signatures."""
