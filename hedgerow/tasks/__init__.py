"""What a federation learns: data sets, their partition over nodes, and models.

This package imports none of its modules, so that reading a scenario does not load torch.
"""
