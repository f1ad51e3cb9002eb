"""`amu serve` on several machines, under Ray Serve.

    pip install "ray[serve]"
    AMU_MODEL=/models/parts AMU_TOKEN=... RAY_ADDRESS=auto python examples/ray_serve.py

Every node needs the model at that path: a packed project will do. Each node then answers on port 8000, and its replicas
take up a new model when one is copied there.
"""

import os

from ray import serve

from amu.learner.serving import create_app

MODEL, TOKEN = os.environ["AMU_MODEL"], os.environ["AMU_TOKEN"]
assert TOKEN, "AMU_TOKEN is empty"


@serve.deployment(num_replicas=int(os.environ.get("AMU_REPLICAS", "2")), ray_actor_options={"num_cpus": 1})
@serve.ingress(lambda: create_app(MODEL, token=TOKEN, device="cpu", threads=1))
class Amu:
    pass


if __name__ == "__main__":
    serve.start(proxy_location="EveryNode", http_options={"host": os.environ.get("AMU_HOST", "0.0.0.0")})
    serve.run(Amu.bind())
