"""Answers why a pass did not fire: its sites, their blockers, remedies, and the steps that affected them."""
