"""Models from estimates that were made elsewhere."""
