"""`why` for runs that an endpoint wrote."""
