"""The service's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector, generate_latest

from ..inference.predictor import Prediction
from .live_model import LiveModel


class Monitor:
    def __init__(self, live: LiveModel) -> None:
        self._live, registry = live, CollectorRegistry()
        self._registry = registry
        ProcessCollector(registry=registry)
        self.seconds = Histogram("amu_request_seconds", "Time to answer a request to /predict", registry=registry)
        self._labels = Counter("amu_predictions", "Images that got an answer", ["label"], registry=registry)
        self._unsure = Counter("amu_unsure", "Images that got the answer 'unsure'", registry=registry)
        self._unfamiliar = Counter("amu_unfamiliar", "Images unlike anything taught", registry=registry)
        self._unreadable = Counter("amu_unreadable", "Images that could not be read", registry=registry)
        self._model = Info("amu_model", "The model in use", registry=registry)
        self._stale = Gauge("amu_model_stale", "1 while the folder's newest model can't be loaded", registry=registry)

    def count(self, prediction: Prediction) -> None:
        if prediction.error:
            self._unreadable.inc()
        elif prediction.unsure:
            self._unsure.inc()
        else:
            self._labels.labels(prediction.label).inc()
        if prediction.unfamiliar:
            self._unfamiliar.inc()

    def text(self) -> bytes:
        model = self._live.current().model
        self._model.info({"version": model.version})
        self._stale.set(bool(self._live.problem))
        counted = {sample.labels["label"] for metric in self._labels.collect() for sample in metric.samples}
        for label in counted.difference(model.description.classes):
            self._labels.remove(label)  # a forgotten class's name goes too
        return generate_latest(self._registry)
