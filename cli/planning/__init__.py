"""Turns subjects into an experiment: chooses agents and a judge, builds images, and makes each trial's request."""
