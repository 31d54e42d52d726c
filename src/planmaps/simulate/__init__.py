"""Scans and heads with known truth."""
