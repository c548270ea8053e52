"""The web console: a view on the scenario's schema, `hedgerow run` and run directories."""
