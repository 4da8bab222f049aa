"""Certificates for any network, from the operations that it is seen to run."""
