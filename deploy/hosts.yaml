# Your own hosts, on a private network. In a clone: make wheel && ray up deploy/hosts.yaml
# Each needs ssh, rsync, and the same Python 3.11 or later with venv. The first holds the store and the results.
cluster_name: amu
auth_mode: token

provider:
  type: local
  head_ip: 10.0.0.1
  worker_ips: [10.0.0.2, 10.0.0.3]

auth:
  ssh_user: YOUR_USER
  ssh_private_key: ~/.ssh/id_ed25519

file_mounts:
  ~/amu-wheel: dist

setup_commands:
  - python3 -m venv ~/amu-venv
  - ~/amu-venv/bin/pip install ~/amu-wheel/*.whl "ray[default]==2.61.0"  # one Ray, however late a node joins
  - ~/amu-venv/bin/pip install --force-reinstall --no-deps ~/amu-wheel/*.whl
  - grep -q amu-venv ~/.bashrc || echo 'PATH=~/amu-venv/bin:$PATH' >> ~/.bashrc

# `ray stop` ends every Ray that the user has on the host.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
