"""The original StarSpace's commands and model files, on top of workflows."""
