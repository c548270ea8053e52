"""One file for each attack or family. Whatever is defined here is known by its name."""
