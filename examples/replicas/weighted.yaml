# Nine replicas in all: six in production, and three on the canary.
apiVersion: v1
kind: Namespace
metadata:
  name: weighted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: weighted
spec:
  replicas: 9
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: nginx:1.29
          resources:
            requests: {cpu: 100m}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: weighted
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: weighted}
  policy:
    replicaScheduling:
      type: Weighted
      weights:
        - labelSelector: {matchLabels: {env: prod}}
          weight: 2
        - labelSelector: {matchLabels: {env: canary}}
          weight: 1
