apiVersion: v2
name: migdeck
description: A console that reshapes NVIDIA MIG GPUs while they are in use
type: application
version: 0.2.0
appVersion: 0.2.0
# From here on a service account's token names its node, which the agents' policy needs.
kubeVersion: ">=1.32.0-0"
