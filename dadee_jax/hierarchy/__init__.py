"""Adapts one frozen GPT-2 to many domains with a tree of adapters."""
