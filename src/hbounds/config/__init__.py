"""From a config to the cells of its grid."""
