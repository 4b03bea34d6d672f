"""Hierarchical domain adapters: one frozen GPT-2 with a tree of adapters, for many domains."""
