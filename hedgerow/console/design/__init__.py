"""Designing a scenario. The browser holds its TOML, and is sent a form and a drawing for each version."""
