"""Federations without a server: each peer trains, hears its neighbours, and judges them for itself."""
