"""The built-in steps: those that hold out, train, load and evaluate. All others are plugins."""

from starflow.workflow.hooks import hookimpl
from starflow.workflow.step import Step
from starflow.workflow.steps.evaluate import Evaluate
from starflow.workflow.steps.split import Split
from starflow.workflow.steps.train import Load, Refit, Train


@hookimpl
def starflow_steps() -> list[type[Step]]:
    return [Split, Train, Evaluate, Refit, Load]
