"""The audit: every metric with its interval, the least stable images, and a report."""
