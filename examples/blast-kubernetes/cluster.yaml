# The namespace for the runs, the only rights that the server needs in it, and the volume for the database.
apiVersion: v1
kind: Namespace
metadata:
  name: blast
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: workmesh
  namespace: blast
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: workmesh
  namespace: blast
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
metadata:
  name: workmesh
  namespace: blast
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workmesh
subjects:
  - kind: ServiceAccount
    name: workmesh
    namespace: blast
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: blast-database
  namespace: blast
spec:
  accessModes: [ReadWriteMany]
  storageClassName: azurefile-csi
  resources:
    requests:
      storage: 100Gi
