"""Small things that every package uses: errors, options, names, text, files, seeds and child processes."""
