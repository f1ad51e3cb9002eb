import re
import subprocess

import httpx
import psutil
import pytest
from helpers import AMU


@pytest.fixture
def serve():
    """Starts `amu serve`. Gives a client, with the `process` and the `review` link."""
    processes = []

    def start(*arguments, **options):
        command = [AMU, "serve", *map(str, arguments), "--port=0", "--device=cpu"]
        processes.append(process := psutil.Popen(command, stdout=subprocess.PIPE, text=True, **options))
        said = ""
        while "curl" not in said:
            line = process.stdout.readline()
            assert line, "it has ended"
            said += line
        address = re.search(r"http://[\d.]+:\d+", said)[0]
        client = httpx.Client(base_url=address, trust_env=False, timeout=60)
        client.process, client.review = process, next((link for link in said.split() if "#" in link), None)
        return client

    yield start
    for process in processes:
        process.terminate()
        process.wait()
