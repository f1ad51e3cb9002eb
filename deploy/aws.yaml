# A small head that holds the store and the results, and up to four GPU workers that come and go with the work.
# In a clone, from a machine that reaches the private subnet: make wheel && ray up deploy/aws.yaml
cluster_name: amu
auth_mode: token
max_workers: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: true  # `ray down` stops the head, and keeps its disk

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # nothing trains beside the memory actor
    node_config: &node
      InstanceType: m7i.xlarge
      ImageId: YOUR_AMI  # Ubuntu with NVIDIA's driver and Python 3.11 or later
      SubnetIds: [YOUR_PRIVATE_SUBNET]
      # Allow the group's own members, and ssh from your network. The group that Ray would make opens ssh to everyone.
      SecurityGroupIds: [YOUR_SECURITY_GROUP]
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge

file_mounts:
  ~/amu-wheel: dist

setup_commands:
  - python3 -m venv ~/amu-venv
  - ~/amu-venv/bin/pip install ~/amu-wheel/*.whl "ray[default]==2.61.0" boto3  # one Ray, however late a node joins
  - ~/amu-venv/bin/pip install --force-reinstall --no-deps ~/amu-wheel/*.whl
  - grep -q amu-venv ~/.bashrc || echo 'PATH=~/amu-venv/bin:$PATH' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
