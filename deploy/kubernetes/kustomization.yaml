# Three nodes on an external PostgreSQL. Set the image below, and then:
#
#   kubectl apply -k deploy/kubernetes
#   kubectl -n workmesh create secret generic workmesh \
#     --from-literal=token="$(openssl rand -hex 32)" --from-literal=database-url='postgresql://...'
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [namespaces.yaml, server.yaml, runs.yaml]
images:
  - { name: workmesh, newName: registry.example.org/workmesh, newTag: 0.1.0 }
configMapGenerator:
  - { name: workmesh, namespace: workmesh, files: [workmesh.toml] }
