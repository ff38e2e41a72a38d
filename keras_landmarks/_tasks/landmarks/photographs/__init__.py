"""What is particular to photographs, under the same file names as for scans."""
