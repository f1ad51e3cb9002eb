#!/bin/bash
# With AMU's environment active: sbatch deploy/slurm.sbatch STORE OUT --grid threshold=0.5,0.7
# The same command again resumes. STORE is copied to the first node's own disk, as LMDB can't use a network's.
# Without GPUs, delete the line that asks for them.
#SBATCH --job-name=amu
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
set -euo pipefail
stored=$1 out=$(realpath -m "$2")
shift 2

# Short, as Ray's sockets are in it. Set AMU_LOCAL_DISK if /tmp is small or not local.
scratch=$(mktemp -d "${AMU_LOCAL_DISK:-/tmp}/amu.XXXX")
store=$scratch/$(basename "$stored")
ledger=$out.ledger
mkdir -p "$(dirname "$out")"
exec 9>"$ledger.lock"
flock --nonblock 9 || { echo "another job is using $out" >&2; exit 2; }
rsync -a --exclude=/ledger "$stored/" "$store"
[[ ! -d $ledger ]] || rsync -a "$ledger/" "$store/ledger"

# Resuming needs the ledger, so it is saved once nothing writes to it.
finish() {
  trap '' TERM
  if [[ -n ${sweep:-} ]] && kill "$sweep" 2>/dev/null; then wait "$sweep" || true; fi
  jobs -p | xargs -r kill 2>/dev/null || true
  wait
  [[ ! -d $store/ledger ]] || rsync -a --checksum "$store/ledger/" "$ledger"
  rm -rf "$scratch"
}
trap finish EXIT
trap 'exit 130' TERM

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
head=$(hostname --ip-address | cut -d' ' -f1) port=$((20000 + SLURM_JOB_ID % 10000))
each=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")

ray start --head --node-ip-address="$head" --port=$port --include-dashboard=False --temp-dir="$scratch/ray" "${each[@]}" &
timeout 120 bash -c "until ray health-check --address=$head:$port 2>/dev/null; do sleep 1; done"
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes=$others --ntasks=$others --cpus-per-task="$SLURM_CPUS_PER_TASK" --exclude="$SLURMD_NODENAME" \
    ray start --address="$head:$port" "${each[@]}" &
fi

timeout 300 python - "$head:$port" "$SLURM_JOB_NUM_NODES" <<'END'
import sys, time, ray
ray.init(sys.argv[1])
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
END

amu sweep "$store" --out "$out" --address "$head:$port" "$@" &
sweep=$!
wait $sweep
