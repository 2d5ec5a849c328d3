"""All use of Ray: evaluation workers and server replicas."""
