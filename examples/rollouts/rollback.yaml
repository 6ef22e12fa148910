# A revision that is not available on some cluster within two minutes is taken back everywhere.
apiVersion: v1
kind: Namespace
metadata:
  name: careful
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: careful
spec:
  replicas: 1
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
  name: careful
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: careful}
  strategy:
    rollingUpdate:
      progressDeadlineSeconds: 120
      onFailure: Rollback
