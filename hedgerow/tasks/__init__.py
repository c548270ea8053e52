"""What a federation learns: data sets, their partition over nodes, and models.

Only `hedgerow.tasks.settings` loads without torch, so this package imports none of its modules.
"""
