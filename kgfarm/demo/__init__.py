"""A small synthetic dataset, and a walkthrough of KGFarm that uses it."""
