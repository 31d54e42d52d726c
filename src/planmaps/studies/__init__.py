"""Work that spans methods or both jobs: reports, cohorts, the demo and the papers' studies."""
