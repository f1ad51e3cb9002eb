"""A task's losses and accuracies as TensorBoard events."""

import io
import time

from .results import Results


def task_events(results: Results, task: int) -> bytes:
    """An event file. A loss's step is its pass, counted over all tasks; an accuracy's is the number of classes."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.record_writer import RecordWriter

    *earlier, own = results.tasks[: task + 1]
    passes = sum(len(each.losses) or 1 for each in earlier)
    classes = sum(len(each.new_classes) for each in [*earlier, own])
    scalars = [("loss", step, loss) for step, loss in enumerate(own.losses or [own.train_loss], passes + 1)]
    scalars += [(f"accuracy/{kind}", classes, value) for kind, value in own.accuracy.items()]
    if own.top5 is not None:
        scalars.append(("accuracy/top5", classes, own.top5))

    file = io.BytesIO()
    writer = RecordWriter(file)
    writer.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())
    for tag, step, value in scalars:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        writer.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
    return file.getvalue()
