# shellcheck shell=bash
# Sourced by the other scripts, to tell which accelerator a machine is meant to use.

# Prints tpu, cuda12 or cpu. The argument is the folder that lists the PCI devices.
find_accelerator() {
  # Google's vendor id, with the device ids of TPU v3 to 7x.
  if grep -qsiE '^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$' "$1"/*/uevent; then
    echo tpu
  elif nvidia-smi -L >/dev/null 2>&1; then
    echo cuda12
  elif command -v nvidia-smi >/dev/null && grep -qsi '^PCI_ID=10DE:' "$1"/*/uevent; then
    echo cuda12 # An NVIDIA card whose driver is installed, but broken or not yet loaded.
  else
    echo cpu
  fi
}

# Prints DADEE_ACCELERATOR, or else what is found.
chosen_accelerator() {
  local accelerator=${DADEE_ACCELERATOR:-$(find_accelerator /sys/bus/pci/devices)}
  if [[ ! $accelerator =~ ^(cpu|cuda12|cuda13|tpu)$ ]]; then
    echo "error: DADEE_ACCELERATOR must be cpu, cuda12, cuda13 or tpu, not $accelerator." >&2
    return 2
  fi
  echo "$accelerator"
}
