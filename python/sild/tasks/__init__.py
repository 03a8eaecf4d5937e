"""A task joins a data set to a model: its loss, its validation score and its final report."""
