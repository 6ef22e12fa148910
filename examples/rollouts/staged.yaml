# Staging first, and the rest after an approval:
#   kubectl fleet approve careq --name staged-1-after-staging
apiVersion: v1
kind: Namespace
metadata:
  name: staged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: staged
data:
  greeting: hello
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: staged
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: staged}
  strategy:
    type: External
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateStrategy
metadata:
  name: staging-first
spec:
  stages:
    - name: staging
      labelSelector:
        matchLabels: {env: staging}
      afterStageTasks:
        - type: Approval
    - name: rest
      labelSelector:
        matchExpressions:
          - {key: env, operator: NotIn, values: [staging]}
      maxConcurrency: 50%
---
# Each release is a new run. One with an older resourceSnapshotIndex rolls back.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateRun
metadata:
  name: staged-1
spec:
  placementName: staged
  stagedRolloutStrategyName: staging-first
  state: Run
