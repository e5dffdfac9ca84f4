# What a runtime with `kind = "kubernetes"` and `namespace = "workmesh-runs"` needs. Without one, leave this file out.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: { name: workmesh, namespace: workmesh-runs }
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, list, watch, deletecollection]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: { name: workmesh, namespace: workmesh-runs }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: workmesh }
subjects:
  - { kind: ServiceAccount, name: workmesh, namespace: workmesh }
