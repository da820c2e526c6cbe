"""Metrics, dashboards and the progress display."""
