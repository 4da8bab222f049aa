"""From a config to cells and jobs, and the store of finished work."""
