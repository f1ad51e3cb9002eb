"""Projects: a recogniser that its user teaches over time. Only what must compute features loads torch."""
