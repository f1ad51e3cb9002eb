# For `ray job submit`, from the folder that has your config and method files. AMU is installed on the nodes.
working_dir: .
excludes: [.git, .venv, runs, "*.mdb", "*.safetensors"]
env_vars:
  PYTHONUNBUFFERED: "1"
