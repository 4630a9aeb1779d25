"""Steps through a model's optimisation: pending sites, decisions, history, explanations and traces."""
