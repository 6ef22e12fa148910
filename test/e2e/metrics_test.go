package e2e

import (
	"crypto/tls"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/test/rig"
)

func scrapeWith(c *rig.Cluster, token string) (code int, body string) {
	GinkgoHelper()
	request := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+c.Local.Agent.MetricsAddress+"/metrics", nil))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	// With no kubelet to mount the chart's certificate, the agent makes its own.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	Expect(err).NotTo(HaveOccurred())
	defer response.Body.Close()
	return response.StatusCode, string(must(io.ReadAll(response.Body)))
}

// scraper returns a function that reads the metrics of a cluster's agent, as an account that may.
func scraper(c *rig.Cluster) func() string {
	GinkgoHelper()
	name := unique("prometheus")
	apply(c, `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: %[1]s, namespace: default}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:monitoring"}
subjects: [{kind: ServiceAccount, name: %[1]s, namespace: default}]`, name)
	token := strings.TrimSpace(must(kubectl(c, "create", "token", name)))
	return func() string {
		_, body := scrapeWith(c, token)
		return body
	}
}

var _ = Describe("Metrics", func() {
	It("are served only to those who may read them", func() {
		for _, c := range []*rig.Cluster{hub, members[0]} {
			apply(c, `{apiVersion: v1, kind: ServiceAccount, metadata: {name: stranger, namespace: default}}`)
			for token, want := range map[string]int{
				"": http.StatusUnauthorized, "made-up": http.StatusUnauthorized,
				strings.TrimSpace(must(kubectl(c, "create", "token", "stranger"))): http.StatusForbidden,
			} {
				code, _ := scrapeWith(c, token)
				Expect(code).To(Equal(want))
			}
			Eventually(scraper(c)).Should(And(ContainSubstring("\nflotilla_member"), ContainSubstring("\nprocess_resident_memory_bytes")))
		}
	})

	It("follow the fleet, and include all that the alerts and the dashboard use", func() {
		scrape := scraper(hub)
		app := newApp(0)
		p := awaitAvailable(place(app, `strategy: {applyStrategy: {whenToApply: IfNotDrifted}}`))
		series := regexp.MustCompile(`(?m)^fleet_workload_placement_status_last_timestamp_seconds\{.*name="` + app + `".*$`)
		stages := func() []string { return series.FindAllString(scrape(), -1) }
		Eventually(stages).Should(ConsistOf(ContainSubstring(`conditionType="Completed"`)))
		Expect(scrape()).To(And(ContainSubstring(`flotilla_placements{state="ready"} 1`), ContainSubstring(`flotilla_members{state="reachable"} 3`)))
		Expect(scrape()).To(MatchRegexp(`flotilla_propagation_duration_seconds_count [1-9]`))

		patch(members[0], configMap(app, "settings"), `{"data":{"greeting":"drifted"}}`)
		Eventually(stages).Should(ConsistOf(ContainSubstring(`reason="ApplyFailed"`)))
		served := scrape()
		Expect(served).To(And(ContainSubstring(`flotilla_objects{finding="drifted"} 1`), ContainSubstring(`flotilla_placements{state="failed"} 1`)))

		// In PromQL, a word with an underscore is a metric unless it is a function, a label or a variable.
		queries, words := regexp.MustCompile(`"?expr"?: (.*)`), regexp.MustCompile(`[$a-z]*_[a-z_]+[(=]?|by \([a-z_]+\)`)
		for _, file := range []string{"alerts.yaml", "dashboard.json"} {
			found := queries.FindAllStringSubmatch(string(must(os.ReadFile("../../charts/hub-agent/monitoring/"+file))), -1)
			Expect(found).NotTo(BeEmpty())
			for _, query := range found {
				for _, word := range words.FindAllString(query[1], -1) {
					if !strings.ContainsAny(word, "$(=") {
						Expect(served).To(MatchRegexp(`(?m)^`+word+`[{ ]`), "%s uses %s", file, word)
					}
				}
			}
		}
		rendered := must(charts.Hub.Render(ctx, rig.Namespace, rig.Values{"metricsPort": 8443, "monitoring": rig.Values{"prometheusOperator": true, "grafanaDashboard": true}}))
		Expect(rendered).To(ContainElements(
			HaveField("GetKind()", "ServiceMonitor"), HaveField("GetKind()", "PrometheusRule"), HaveField("GetName()", "hub-agent-dashboard")))

		remove(hub, p)
		Eventually(stages).Should(BeEmpty())
	})
})
