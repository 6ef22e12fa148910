# This cluster takes new revisions only from 22:00 on Saturdays to 02:00 on Sundays, Paris time.
apiVersion: cluster.kubernetes-fleet.io/v1
kind: MemberCluster
metadata:
  name: store-17
spec:
  identity: {kind: ServiceAccount, namespace: fleet-system, name: store-17-hub-cluster-access}
  maintenanceWindows:
    - schedule: 0 22 * * SAT
      duration: 4h
      timeZone: Europe/Paris
