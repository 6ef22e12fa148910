package e2e

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// labelCluster sets a label of a MemberCluster until the spec ends.
func labelCluster(name, key, value string) {
	GinkgoHelper()
	before := "null"
	if was, found := get(hub, memberCluster(name)).Labels[key]; found {
		before = fmt.Sprintf("%q", was)
	}
	patch(hub, memberCluster(name), `{"metadata":{"labels":{%q:%q}}}`, key, value)
	DeferCleanup(func() { patch(hub, memberCluster(name), `{"metadata":{"labels":{%q:%s}}}`, key, before) })
}

// taintCluster keeps new picks off a cluster until the spec ends.
func taintCluster(name string) {
	GinkgoHelper()
	patch(hub, memberCluster(name), `{"spec":{"taints":[{"key":"closed","effect":"NoSchedule"}]}}`)
	DeferCleanup(func() { patch(hub, memberCluster(name), `{"spec":{"taints":null}}`) })
}

// requiring is a line for place: PickAll with one required term.
func requiring(term string) string {
	return `policy: {affinity: {clusterAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {clusterSelectorTerms: [` + term + `]}}}}`
}

func useImage(app, image string) {
	GinkgoHelper()
	Expect(kubectl(hub, "set", "image", "-n", app, "deployment/web", "web="+image)).Error().NotTo(HaveOccurred())
}

// imageTags returns what each member's Deployment has, in order; "" where it is missing.
func imageTags(app string) func() ([]string, error) {
	return func() (tags []string, err error) {
		for _, m := range members {
			web, err := read(m, webDeployment(app))()
			if client.IgnoreNotFound(err) != nil {
				return nil, err
			}
			tag := ""
			for _, container := range web.Spec.Template.Spec.Containers {
				_, tag, _ = strings.Cut(container.Image, ":")
			}
			tags = append(tags, tag)
		}
		return tags, nil
	}
}

// bindingGenerations tells whether the hub has given any member a new instruction.
func bindingGenerations(app string) func() []int64 {
	return func() (generations []int64) {
		for _, m := range members {
			generations = append(generations, get(hub, binding(crp(app), m.Name)).Generation)
		}
		return generations
	}
}
