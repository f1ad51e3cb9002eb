"""Judges whatever predictor it is handed: the recall check, test scores and the report."""

from .metrics import Score, recall_by_class, score
from .recall import RecallCheck, check_recall
from .results import Results, TaskRecord, TaskResult

__all__ = ["RecallCheck", "Results", "Score", "TaskRecord", "TaskResult", "check_recall", "recall_by_class", "score"]
