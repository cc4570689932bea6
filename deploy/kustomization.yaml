# The plain manifest as a base for a kustomization that moves it to another namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - podip-observer.yaml
  - kustomize/quota.yaml
configurations:
  - kustomize/references.yaml
