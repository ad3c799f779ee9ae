"""Outputs, the manifest, the journal and leases."""
