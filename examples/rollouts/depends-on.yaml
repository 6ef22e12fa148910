# The app reaches a cluster only once its priority class is available there.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: storefront
value: 1000
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: priorities
spec:
  resourceSelectors:
    - {group: scheduling.k8s.io, version: v1, kind: PriorityClass, name: storefront}
---
apiVersion: v1
kind: Namespace
metadata:
  name: ordered
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: ordered
spec:
  replicas: 1
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      priorityClassName: storefront
      containers:
        - name: web
          image: nginx:1.29
          resources:
            requests: {cpu: 100m}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: ordered
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: ordered}
  dependsOn:
    - name: priorities
