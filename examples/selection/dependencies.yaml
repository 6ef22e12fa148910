# Two placements, each of one Deployment. What their pods refer to comes along, and the ConfigMap is shared.
apiVersion: v1
kind: Namespace
metadata:
  name: bakery
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, namespace: bakery}
data: {greeting: hello}
---
apiVersion: v1
kind: Secret
metadata: {name: till, namespace: bakery}
stringData: {pin: "0000"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: counter, namespace: bakery}
spec:
  selector: {matchLabels: {app: counter}}
  template:
    metadata: {labels: {app: counter}}
    spec:
      containers:
        - name: counter
          image: counter:1
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: till}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: oven, namespace: bakery}
spec:
  selector: {matchLabels: {app: oven}}
  template:
    metadata: {labels: {app: oven}}
    spec:
      containers:
        - name: oven
          image: oven:1
          envFrom: [{configMapRef: {name: settings}}]
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: bakery
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: bakery, selectionScope: NamespaceOnly}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourcePlacement
metadata: {name: counter, namespace: bakery}
spec:
  resourceSelectors:
    - {group: apps, version: v1, kind: Deployment, name: counter}
  includeDependencies: true
  policy: {placementType: PickFixed, clusterNames: [member-1]}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourcePlacement
metadata: {name: oven, namespace: bakery}
spec:
  resourceSelectors:
    - {group: apps, version: v1, kind: Deployment, name: oven}
  includeDependencies: true
