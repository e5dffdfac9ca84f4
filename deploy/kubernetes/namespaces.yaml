apiVersion: v1
kind: Namespace
metadata:
  name: workmesh
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Whoever may create Jobs in a namespace can read its secrets, so runs have one of their own.
apiVersion: v1
kind: Namespace
metadata:
  name: workmesh-runs
  labels:
    pod-security.kubernetes.io/enforce: baseline
