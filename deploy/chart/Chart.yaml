apiVersion: v2
name: podip-observer
description: Publishes a pod's IP the moment its CNI plugin assigns it
type: application
version: 0.4.0
appVersion: 0.4.0
# Confinement needs ValidatingAdmissionPolicy, and tokens that name their node.
kubeVersion: ">=1.30.0-0"
keywords: [ebpf, cni, network-policy]
