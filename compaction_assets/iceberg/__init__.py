"""An Iceberg table as a target: its inventory, its schema and metrics, and its commit."""
