// Package traffic measures the requests that an API server has served: all of
// them from its metrics, or one user's from its audit log.
package traffic

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
)

// Kind is a class of requests.
type Kind struct {
	// Verb is as RBAC spells it: get, list, watch, create, update, patch
	// (which includes apply), delete or deletecollection.
	Verb        string
	Group       string
	Resource    string
	Subresource string
	DryRun      bool
}

// IsWrite reports whether such a request asks to change what is stored.
func (k Kind) IsWrite() bool {
	return !k.DryRun && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, k.Verb)
}

// String reads like "patch deployments.apps/status".
func (k Kind) String() string {
	s := k.Verb + " " + k.Resource
	if k.Group != "" {
		s += "." + k.Group
	}
	if k.Subresource != "" {
		s += "/" + k.Subresource
	}
	if k.DryRun {
		s += " (dry run)"
	}
	return s
}

// Counts holds numbers of requests, refused ones included.
type Counts map[Kind]int

// Count returns the requests for resources that the API server has finished
// since it started, whoever made them. A watch counts once it has ended.
func Count(ctx context.Context, admin *rest.Config) (Counts, error) {
	client, err := discovery.NewDiscoveryClientForConfig(admin)
	if err != nil {
		return nil, err
	}
	text, err := client.RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the API server's metrics: %w", err)
	}
	return parseMetrics(text)
}

var rbacVerbs = map[string]string{"POST": "create", "PUT": "update", "APPLY": "patch"}

func parseMetrics(text []byte) (Counts, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("parsing the API server's metrics: %w", err)
	}
	counts := Counts{}
	for _, metric := range families["apiserver_request_total"].GetMetric() {
		labels := map[string]string{}
		for _, label := range metric.GetLabel() {
			labels[label.GetName()] = label.GetValue()
		}
		if labels["resource"] == "" {
			continue
		}
		verb, renamed := rbacVerbs[labels["verb"]]
		if !renamed {
			verb = strings.ToLower(labels["verb"])
		}
		kind := Kind{verb, labels["group"], labels["resource"], labels["subresource"], labels["dry_run"] != ""}
		counts[kind] += int(metric.GetCounter().GetValue())
	}
	return counts, nil
}

// Since returns what was added after an earlier count.
func (c Counts) Since(earlier Counts) Counts {
	added := Counts{}
	for kind, n := range c {
		if n > earlier[kind] {
			added[kind] = n - earlier[kind]
		}
	}
	return added
}

// Where returns the counts of the kinds that keep accepts, such as Kind.IsWrite.
func (c Counts) Where(keep func(Kind) bool) Counts {
	kept := maps.Clone(c)
	maps.DeleteFunc(kept, func(kind Kind, _ int) bool { return !keep(kind) })
	return kept
}

// Total adds the counts up.
func (c Counts) Total() int {
	total := 0
	for _, n := range c {
		total += n
	}
	return total
}

// String lists one kind a line.
func (c Counts) String() string {
	var lines []string
	for kind, n := range c {
		lines = append(lines, fmt.Sprintf("%s: %d", kind, n))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
