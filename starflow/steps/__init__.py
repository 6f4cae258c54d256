"""The steps that need the framework's insides. All others are plugins."""

from starflow.hookspecs import hookimpl
from starflow.step import Step
from starflow.steps.evaluate import Evaluate
from starflow.steps.train import Load, Refit, Train


@hookimpl
def starflow_steps() -> list[type[Step]]:
    return [Train, Evaluate, Refit, Load]
