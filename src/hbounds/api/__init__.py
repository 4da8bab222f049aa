"""What `import hbounds` exports, and what the commands call."""
