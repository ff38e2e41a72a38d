"""The HTML reports and picture sheets that the commands write."""
