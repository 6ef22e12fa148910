# Six replicas on two clusters. One that fails for five minutes is replaced.
apiVersion: v1
kind: Namespace
metadata:
  name: resilient
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: resilient
spec:
  replicas: 6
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
  name: resilient
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: resilient}
  policy:
    placementType: PickN
    numberOfClusters: 2
    replicaScheduling:
      type: Capacity
    failover:
      afterSeconds: 300
