package rig

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// Cluster is a running hub or member. None of its configs throttles its client.
type Cluster struct {
	Name string
	// Client is the admin's, uncached, and knows Flotilla's kinds.
	Client client.WithWatch
	Admin  *rest.Config
	// Kubeconfig is a file with the admin's credentials.
	Kubeconfig string

	// Agent has the rights that the chart gives the agent, whose user name is AgentUser.
	Agent     *rest.Config
	AgentUser string
	// AgentLog is the path of the agent's log, if one runs.
	AgentLog string

	// HubAccess reaches the hub as this member, whose user name there is
	// HubAccessUser. Only the members of a fleet have one.
	HubAccess     *rest.Config
	HubAccessUser string

	// Local has the processes, with their ids, logs and addresses.
	Local *localfleet.Cluster

	fleet *Fleet
}

func (f *Fleet) connect(local *localfleet.Cluster) (*Cluster, error) {
	c := &Cluster{Name: local.Name, Kubeconfig: local.Kubeconfig, AgentUser: user(string(charts.Member)), Local: local, fleet: f}
	if local.Name == localfleet.HubName {
		c.AgentUser = user(string(charts.Hub))
	}
	if local.Agent != nil {
		c.AgentLog = local.Agent.Log
	}
	var errs [4]error
	c.Client, errs[0] = local.NewClient()
	c.Admin, errs[1] = localfleet.LoadConfig(local.Kubeconfig)
	c.Agent, errs[2] = localfleet.LoadConfig(local.AgentKubeconfig())
	if f.Hub != nil {
		c.HubAccessUser = user(cluster.AccessAccount(c.Name))
		c.HubAccess, errs[3] = localfleet.LoadConfig(local.HubAccessKubeconfig())
	}
	return c, errors.Join(errs[:]...)
}

func user(serviceAccount string) string {
	return "system:serviceaccount:" + Namespace + ":" + serviceAccount
}

// Stop stops the control plane, keeping its data and ports.
func (c *Cluster) Stop() error { return c.fleet.Stop(c.Name) }

// Start starts the control plane again.
func (c *Cluster) Start() error { return c.fleet.Start(c.Name) }

// Close discards the cluster, and any that were started with it.
func (c *Cluster) Close() error { return c.fleet.Close() }

// Requests counts all users' requests since the API server started:
//
//	after.Since(before).Where(traffic.Kind.IsWrite).Total()
func (c *Cluster) Requests(ctx context.Context) (traffic.Counts, error) {
	return traffic.Count(ctx, c.Admin)
}

// Mark marks the present moment, to ask later what one user has done since.
// It needs Options.Audit.
//
//	requests, err := mark.RequestsBy(cluster.AgentUser)
//	Expect(requests.Writes()).To(BeEmpty())
func (c *Cluster) Mark() (traffic.Mark, error) {
	return traffic.MarkLog(c.Local.AuditLog)
}
