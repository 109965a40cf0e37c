"""The simple model that a run is compared with: a logistic regression, or a ridge regression."""
