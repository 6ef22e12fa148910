// Package properties finds out what the scheduler needs to know of a member: its
// health, its size, its admin's own properties and its namespaces.
package properties

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/version"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

const (
	probeTimeout = 5 * time.Second
	// startPatience lets the first report of a cluster of ordinary size be complete.
	startPatience = 3 * time.Second
	// catchUpAfter is how long a change that is not material may go unsent.
	catchUpAfter = 5 * time.Minute
)

// Options configure a Collector.
type Options struct {
	// Namespace is the agent's own.
	Namespace string
	// Confined says that the agent has no rights at cluster scope.
	Confined bool
	// PlacedBy, if set, turns on the reporting of namespaces. It names the placement that made one, or returns "".
	PlacedBy func(*corev1.Namespace) string
	// Changed says that Observe may have news. It must not block.
	Changed func()
}

type namespace struct {
	name, placedBy string
	terminating    bool
}

// Collector observes one cluster.
type Collector struct {
	options Options
	client  rest.Interface

	nodes      *tracker[*corev1.Node, nodeShape]
	pods       *tracker[*corev1.Pod, shape]
	custom     *tracker[*corev1.ConfigMap, *corev1.ConfigMap]
	namespaces *tracker[*corev1.Namespace, namespace]

	laggingSince time.Time
}

// Start follows the cluster until ctx ends. It returns when the first lists are in, or after a few seconds.
func Start(ctx context.Context, config *rest.Config, options Options) (*Collector, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("configuring the member's client: %w", err)
	}
	c := &Collector{options: options, client: core.RESTClient()}
	source := func(resource, namespace, selector string) *cache.ListWatch {
		return cache.NewListWatchFromClient(c.client, resource, namespace, fields.ParseSelectorOrDie(selector))
	}
	var settled []chan struct{}
	start := func(run func(context.Context), done chan struct{}) {
		go run(ctx)
		settled = append(settled, done)
	}

	c.custom = newTracker(source("configmaps", options.Namespace, "metadata.name="+ConfigMapName),
		func(m *corev1.ConfigMap) *corev1.ConfigMap { return m }, options.Changed, true)
	start(c.custom.run, c.custom.settled)
	if !options.Confined {
		c.nodes = newTracker(source("nodes", metav1.NamespaceAll, ""), nodeShapeOf, options.Changed, true)
		start(c.nodes.run, c.nodes.settled)
		// Pods come and go all the time, so they wait for the next heartbeat.
		c.pods = newTracker(source("pods", metav1.NamespaceAll, "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"), podShapeOf, options.Changed, false)
		start(c.pods.run, c.pods.settled)
	}
	if !options.Confined && options.PlacedBy != nil {
		c.namespaces = newTracker(source("namespaces", metav1.NamespaceAll, ""), func(ns *corev1.Namespace) namespace {
			return namespace{ns.Name, options.PlacedBy(ns), ns.DeletionTimestamp != nil}
		}, options.Changed, true)
		start(c.namespaces.run, c.namespaces.settled)
	}

	patience, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, done := range settled {
		select {
		case <-done:
		case <-patience.Done():
		}
	}
	return c, nil
}

// Observe returns what the hub should hold, given what it holds. What cannot be read
// keeps its reported value. It is not safe for concurrent use.
func (c *Collector) Observe(ctx context.Context, reported delivery.Observation) delivery.Observation {
	seen := reported
	seen.Health = &delivery.Outcome{OK: true}
	if _, err := c.get(ctx, "/readyz"); err != nil {
		seen.Health = failure("The API server is not ready: " + err.Error())
	}
	c.observeProperties(ctx, &seen)
	c.observeNamespaces(&seen)
	return seen
}

func (c *Collector) get(ctx context.Context, path string) ([]byte, error) {
	return c.client.Get().AbsPath(path).SetHeader("Accept", "*/*").Timeout(probeTimeout).MaxRetries(0).DoRaw(ctx)
}

func (c *Collector) observeProperties(ctx context.Context, seen *delivery.Observation) {
	var problems []string
	var starting bool
	read := func(what string, err error) bool {
		if errors.Is(err, errNotListed) {
			starting = true
		} else if err != nil {
			problems = append(problems, fmt.Sprintf("Cannot read %s: %v.", what, err))
		}
		return err == nil
	}
	properties := map[string]delivery.PropertyValue{}
	maps.Copy(properties, seen.Properties)
	seen.Properties = properties

	if configMaps, err := c.custom.counts(); read("ConfigMap "+ConfigMapName, err) {
		maps.DeleteFunc(properties, func(name string, _ delivery.PropertyValue) bool { return !slices.Contains(builtIn, name) })
		for configMap := range configMaps {
			custom, bad := customProperties(configMap.Data)
			maps.Copy(properties, custom)
			problems = append(problems, bad...)
		}
	}

	var info version.Info
	if body, err := c.get(ctx, "/version"); read("the version", err) && read("the version", json.Unmarshal(body, &info)) {
		properties[cluster.VersionProperty] = delivery.PropertyValue(info.GitVersion)
	}

	if c.options.Confined {
		problems = append(problems, "Nodes and resources are not reported, as the agent is confined to namespaces.")
		delete(properties, cluster.NodeCountProperty)
		seen.Resources = nil
	} else if nodes, err := c.nodes.counts(); read("nodes", err) {
		var count int64
		for _, n := range nodes {
			count += n
		}
		properties[cluster.NodeCountProperty] = delivery.PropertyValue(strconv.FormatInt(count, 10))
		if pods, err := c.pods.counts(); read("pods", err) {
			if sums := sumResources(nodes, pods); len(sums) > delivery.MaxResources {
				problems = append(problems, fmt.Sprintf("The nodes have %d kinds of resource; at most %d can be reported.", len(sums), delivery.MaxResources))
			} else {
				seen.Resources = c.worthSending(seen.Resources, sums, time.Now())
			}
		}
	}

	if starting {
		return
	}
	seen.PropertyCollection = &delivery.Outcome{OK: true}
	if len(problems) > 0 {
		seen.PropertyCollection = failure(strings.Join(problems, " "))
	}
}

func (c *Collector) worthSending(reported, current map[corev1.ResourceName]delivery.Amounts, now time.Time) map[corev1.ResourceName]delivery.Amounts {
	if maps.Equal(reported, current) {
		c.laggingSince = time.Time{}
		return reported
	}
	if c.laggingSince.IsZero() {
		c.laggingSince = now
	}
	if !differMaterially(reported, current) && now.Sub(c.laggingSince) < catchUpAfter {
		return reported
	}
	c.laggingSince = time.Time{}
	return current
}

// observeNamespaces reports all of them or none.
func (c *Collector) observeNamespaces(seen *delivery.Observation) {
	if c.namespaces == nil {
		seen.Namespaces, seen.NamespaceCollection = nil, nil
		if c.options.PlacedBy != nil {
			seen.NamespaceCollection = failure("Namespaces cannot be listed, as the agent is confined to some of them.")
		}
		return
	}
	all, err := c.namespaces.counts()
	if errors.Is(err, errNotListed) {
		return
	}
	if err != nil {
		seen.Namespaces, seen.NamespaceCollection = nil, failure(fmt.Sprintf("Cannot read namespaces: %v.", err))
		return
	}
	seen.Namespaces, seen.NamespaceCollection = map[string]delivery.PlacementName{}, &delivery.Outcome{OK: true}
	for ns := range all {
		if !ns.terminating {
			seen.Namespaces[ns.name] = delivery.PlacementName(ns.placedBy[:min(len(ns.placedBy), validation.DNS1123SubdomainMaxLength)])
		}
	}
	if len(seen.Namespaces) > delivery.MaxNamespaces {
		seen.Namespaces, seen.NamespaceCollection = nil, failure(fmt.Sprintf("The cluster has over %d namespaces, so none is listed.", delivery.MaxNamespaces))
	}
}

func failure(message string) *delivery.Outcome {
	return &delivery.Outcome{Message: delivery.Clip(message)}
}
