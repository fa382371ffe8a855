"""Process groups, meshes and the parallel wrappers."""
