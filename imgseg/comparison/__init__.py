"""Everything behind `compare`: sweeps of settings, their ranking, the figure and the report."""
