# It is left waiting for its approval.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateStrategy
metadata: {name: approved}
spec: {stages: [{name: all, labelSelector: {}, afterStageTasks: [{type: Approval}]}]}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterStagedUpdateRun
metadata: {name: first}
spec: {placementName: staged, stagedRolloutStrategyName: approved, state: Run}
