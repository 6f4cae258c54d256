from starflow.cli import script

script()
