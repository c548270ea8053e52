"""Softmax regression on handwritten digits, defended by Hedgerow."""
