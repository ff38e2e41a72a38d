"""Surface meshes: reading them, and turning them into scans."""
