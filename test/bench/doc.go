// Command bench measures a fleet from outside: through the public API, the API
// servers' metrics and the figures of the processes. `bench --help` lists the
// scenarios and their sizes.
//
// The app is a Namespace, a ConfigMap of 1 KB and a Deployment of 0 replicas. A
// pair is one placement on one cluster. The floor is the time to apply the apps
// straight to the members, eight requests at a time. A KB is 1,000 bytes.
//
// # Time
//
// The objects to place are on the hub before the clock starts. It runs from before
// the first request until a watch shows the last placement Available, at its
// current generation and on all its clusters; after an edit, also at a new
// resource index. The members are then read, to check that the status was true.
//
// # Requests
//
// A window is the growth of apiserver_request_total, failures included, from a
// quiet moment until --tail after the work is done. Three things are taken off,
// for each verb and resource, and never below zero:
//
//   - The benchmark's own requests, counted in its transport, and the reviews by
//     which the hub agent admits its scrapes.
//   - Heartbeats and leader election: Leases, the status of MemberClusters and
//     InternalMemberClusters, and the event that announces a new leader.
//   - What Kubernetes does by itself. Writes to ReplicaSets and to the status
//     of Deployments are left out whole, as conflicts make their number vary. For
//     the rest, the floor is the control: what it caused beyond its own requests is
//     taken off from each window that creates apps, in proportion to the pairs.
//     Deletion has a control of its own, which is rougher, as the namespace
//     controller's work depends on what it finds.
//
// All else is charged to the agents, including the watches of any client that
// happen to expire.
//
// # Processes
//
// CPU time covers the same window. Peak memory is the resident high-water mark
// since the process started, so run a scenario alone to learn its own. Simulated
// members run inside the benchmark, and their CPU time is shown as its own.
package main
