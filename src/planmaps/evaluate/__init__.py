"""The evidence: image errors, range, dose comparisons, statistics and reports."""
