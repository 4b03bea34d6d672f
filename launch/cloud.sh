#!/usr/bin/env bash
set -euo pipefail

usage() {
  cat <<'END'
Runs dadee_jax on a Google Cloud VM. docs/scaling.md has examples.

  launch/cloud.sh create KIND NAME --zone Z [--spot] [--max-hours H] [--type T]
  launch/cloud.sh start  KIND NAME --zone Z --workdir gs://... [--upload PATH]... -- ARGUMENTS
  launch/cloud.sh logs   KIND NAME --zone Z [--follow]
  launch/cloud.sh delete KIND NAME --zone Z

KIND is gpu, tpu (one host) or slice (several TPU hosts). ARGUMENTS go to dadee_jax.main.

  --max-hours H     the machine deletes itself after this many hours (default 6)
  --type T          the machine type, or for a slice the accelerator type
  --image I         the image family, or for a slice the runtime version
  --image-project P
  --project P       default: gcloud's own
  --upload PATH     a file or folder under the current one, copied to the same relative path
  --mounted         the workdir is not a bucket, but is on a disk that outlives the machine
  --dry-run         print the gcloud commands and run none
END
}

fail() {
  echo "error: $*" >&2
  exit 2
}

gcloud_compute() {
  local call=(gcloud compute "$@" "--zone=$zone" ${project:+"--project=$project"})
  if [[ -n $dry_run ]]; then
    printf '%q ' "${call[@]}"
    echo
  else
    "${call[@]}"
  fi
}

on_every_worker() {
  if [[ $kind == slice ]]; then
    gcloud_compute tpus tpu-vm ssh "$name" --worker=all "--command=$1"
  else
    gcloud_compute ssh "$name" "--command=$1"
  fi
}

create_vm() {
  local model=STANDARD extra=()
  [[ -z $spot ]] || model=SPOT
  [[ $kind != gpu ]] || extra=(--metadata=install-nvidia-driver=True)
  gcloud_compute instances create "$name" "--machine-type=$type" "--image-family=$image" \
    "--image-project=$image_project" --boot-disk-size=150GB --scopes=cloud-platform \
    --maintenance-policy=TERMINATE "--provisioning-model=$model" \
    "--max-run-duration=${max_hours}h" --instance-termination-action=DELETE ${extra[@]+"${extra[@]}"}
}

# To reach several workers, gcloud refuses an ssh-agent that holds other keys but not its own.
check_ssh_agent() {
  local key=~/.ssh/google_compute_engine held fingerprint
  [[ $kind == slice && -z $dry_run ]] || return 0
  held=$(ssh-add -l 2>/dev/null) || return 0
  [[ -f $key ]] ||
    fail "A slice needs gcloud's key in your ssh-agent. Run: ssh-keygen -t rsa -f $key && ssh-add $key"
  fingerprint=$(ssh-keygen -lf "$key" | cut -d ' ' -f 2) || return 0
  [[ $held == *"$fingerprint"* ]] || fail "A slice needs gcloud's key in your ssh-agent. Run: ssh-add $key"
}

slice_state() {
  gcloud_compute tpus queued-resources describe "$name" '--format=value(state.state)'
}

request_slice() {
  gcloud_compute tpus queued-resources create "$name" "--node-id=$name" "--accelerator-type=$type" \
    "--runtime-version=$image" "--valid-until-duration=${max_hours}h" ${spot:+--spot} \
    --scopes=https://www.googleapis.com/auth/cloud-platform \
    "--metadata-from-file=startup-script=$scratch/timer.sh"
}

# A preempted or failed request has no hosts, but keeps its name until it is deleted.
replace_dead_slice() {
  local state
  state=$(slice_state 2>/dev/null) || fail "The slice was not created."
  [[ $state == SUSPENDED || $state == FAILED ]] ||
    fail "$name already exists and is $state. Delete it first, or choose another name."
  echo "Replacing the earlier request for $name, which is $state."
  delete
  request_slice
}

create_slice() {
  local removal state
  check_ssh_agent
  # Slices have no run-time cap of their own, so each worker starts a timer as it boots.
  removal=$(dry_run=1 delete)
  printf '#!/bin/bash\nnohup bash -c %q >/dev/null 2>&1 &\n' \
    "sleep $((max_hours * 3600)); $removal" >"$scratch/timer.sh"
  request_slice || replace_dead_slice
  while [[ -z $dry_run ]]; do
    state=$(slice_state)
    echo "$name is $state"
    case $state in
      ACTIVE) break ;;
      FAILED | SUSPEND*) fail "The slice was not created. Delete the request and try again." ;;
    esac
    sleep 30
  done
}

is_uploaded() {
  local upload
  [[ /$1 != */../* && $1 != /* ]] || return 1
  [[ $1 == configs/* && $1 -ef $root/$1 ]] && return
  for upload in ${uploads[@]+"${uploads[@]}"}; do
    upload=$(plain_path "$upload")
    [[ $upload == . || $1 == "$upload" || $1 == "$upload"/* ]] && return
  done
  return 1
}

plain_path() {
  local path=${1%/}
  while [[ $path == ./* ]]; do path=${path#./}; done
  printf %s "$path"
}

# Looks for the config as dadee_jax.main will on the machine, where a failure is only in the log.
check_config() {
  local argument previous='' spec='' file shipped
  for argument in "${arguments[@]}"; do
    [[ $previous != --config ]] || spec=$argument
    [[ $argument != --config=* ]] || spec=${argument#*=}
    previous=$argument
  done
  [[ -n $spec ]] || fail "The arguments after -- need a --config."
  # A bucket or a mounted disk cannot be checked from here.
  [[ $spec == gs://*.json || ($spec == /* && -n $mounted) ]] && return
  file=$(plain_path "${spec%%:*}")
  shipped=${file#configs/}
  if [[ -f $file ]]; then
    is_uploaded "$file" ||
      fail "The config $file would not be on the machine. Name it by a path under the current folder, and give that path to --upload."
  elif [[ ! -f $root/configs/${shipped%.py}.py ]]; then
    fail "There is no config $file, here or in $root/configs."
  fi
}

start() {
  # The kind names the build, since a new machine's driver may not be ready to be found. The
  # image's own CUDA libraries would hide those that are installed with JAX.
  local environment="export DADEE_ACCELERATOR=$accelerator; unset LD_LIBRARY_PATH"
  [[ -n $workdir && ${#arguments[@]} -gt 0 ]] || fail "start needs --workdir, then -- and arguments."
  [[ $workdir == gs://* || -n $mounted ]] ||
    fail "$workdir would be deleted with the machine. Use gs://, or --mounted for a lasting disk."
  check_config
  check_ssh_agent
  tar -czf "$scratch/dadee.tgz" --exclude=__pycache__ \
    -C "$root" dadee_jax configs launch pyproject.toml requirements.txt README.md \
    ${uploads[@]+-C "$PWD" "${uploads[@]}"}
  if [[ $kind == slice ]]; then
    gcloud_compute tpus tpu-vm scp "$scratch/dadee.tgz" "$name:dadee.tgz" --worker=all
    arguments+=(--distributed auto)
  else
    gcloud_compute scp "$scratch/dadee.tgz" "$name:dadee.tgz"
  fi
  on_every_worker "$environment; mkdir -p dadee && cd dadee &&
    { flock -n run.lock true || { echo 'error: a run is still going here.' >&2; exit 2; }; } &&
    tar -xzf ../dadee.tgz && launch/setup.sh"
  # The run checks this too, but it is detached, and would say so only in its log.
  on_every_worker "$environment; cd dadee && \"\$(launch/setup.sh)\" launch/check_accelerator.py" ||
    fail "The run was not started, and $name is still billed. A new machine's driver can take minutes: start again, or delete it."
  on_every_worker "$environment; cd dadee; nohup setsid flock -n run.lock launch/run.sh \
    $(printf '%q ' "${arguments[@]}" --workdir "$workdir") >>run.log 2>&1 </dev/null &"
}

delete() {
  if [[ $kind == slice ]]; then
    gcloud_compute tpus queued-resources delete "$name" --force --quiet
  else
    gcloud_compute instances delete "$name" --quiet
  fi
}

if [[ ${1:-} =~ ^(-h|--help)$ ]]; then
  usage
  exit
fi
(($# >= 3)) || fail "Give a command, a kind and a name. See launch/cloud.sh --help."
command=$1 kind=$2 name=$3
shift 3
case $kind in
  gpu) type=g2-standard-8 image=common-cu129-ubuntu-2404-nvidia-580 image_project=deeplearning-platform-release ;;
  tpu) type=ct6e-standard-4t image=ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e image_project=ubuntu-os-accelerator-images ;;
  slice) type=v5litepod-16 image=v2-alpha-tpuv5-lite image_project= ;;
  *) fail "The kind must be gpu, tpu or slice, not $kind." ;;
esac
if [[ $kind == gpu ]]; then accelerator=cuda12; else accelerator=tpu; fi
zone='' project='' workdir='' max_hours=6 spot='' mounted='' follow='' dry_run='' uploads=() arguments=()
while (($#)); do
  flag=$1
  shift
  if [[ $flag == --*=* ]]; then
    set -- "${flag#*=}" "$@"
    flag=${flag%%=*}
  fi
  variable=${flag#--}
  case $flag in
    --spot | --mounted | --follow | --dry-run) printf -v "${variable//-/_}" 1 ;;
    --zone | --project | --workdir | --max-hours | --type | --image | --image-project)
      (($#)) || fail "$flag needs a value."
      printf -v "${variable//-/_}" %s "$1"
      shift
      ;;
    --upload)
      [[ -e ${1:-} && $1 != /* && /$1/ != */../* ]] || fail "--upload needs a path under the current folder."
      uploads+=("./$1")
      shift
      ;;
    --)
      arguments=("$@")
      break
      ;;
    *) fail "Unknown flag $flag. Arguments for dadee_jax.main come after --." ;;
  esac
done
[[ -n $zone ]] || fail "--zone is needed."
[[ $max_hours =~ ^[1-9][0-9]*$ ]] || fail "--max-hours must be a whole number, 1 or more."
[[ -n $dry_run ]] || command -v gcloud >/dev/null || fail "gcloud is not installed."

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
case $command in
  create) if [[ $kind == slice ]]; then create_slice; else create_vm; fi ;;
  start) start ;;
  logs) on_every_worker "tail -n 40 ${follow:+-f} dadee/run.log" ;;
  delete) delete ;;
  *) fail "The command must be create, start, logs or delete, not $command." ;;
esac
