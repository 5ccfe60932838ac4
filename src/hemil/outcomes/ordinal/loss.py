"""One score for all classes, so that a call two grades off costs more than one a grade off."""

from typing import Any

import numpy as np

from hemil.outcomes.loss import Logits
from hemil.outcomes.regression import loss as regression
from hemil.outcomes.task import Outputs


class TaskLoss(regression.TaskLoss):
    """The class's number is learnt as a value.

    Its outputs are those of an adjacent-category model (Agresti 2010): the logit of class k is
    k times the value, less k²/2. Calibration then fits their slope and offsets.
    """

    @staticmethod
    def outputs(task: Any, readout: Any, logits: Logits) -> Outputs:
        numbers = np.arange(len(task.classes))
        return numbers * regression.TaskLoss.outputs(task, readout, logits) - numbers**2 / 2
