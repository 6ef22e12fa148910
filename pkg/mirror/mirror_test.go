package mirror_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/mirror"
	"flotilla.dev/flotilla/test/rig"
)

func TestMirror(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Mirror")
}

var (
	ctx   = context.Background()
	hub   *rig.Cluster
	agent client.Client
	// requests holds the method of each of the agent's requests for a Deployment.
	requests []string
	// beforePatch runs once, between the agent's read and its write.
	beforePatch func()
)

type recorder struct{ next http.RoundTripper }

func (r recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	if strings.Contains(req.URL.Path, "/deployments/") {
		requests = append(requests, req.Method)
	}
	if step := beforePatch; step != nil && req.Method == http.MethodPatch {
		beforePatch = nil
		step()
	}
	return r.next.RoundTrip(req)
}

var _ = BeforeSuite(func() {
	var err error
	hub, err = rig.StartHub(rig.Options{})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(hub.Close)
	config := rest.CopyConfig(hub.Agent)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return recorder{next} })
	agent, err = client.New(config, client.Options{})
	Expect(err).NotTo(HaveOccurred())
})

func report(status string, of manifest.Manifest) map[manifest.ID]mirror.Source {
	return mirror.Whole([]delivery.ObjectStatus{{ResourceIdentifier: of.Identifier(), Status: status}})
}

func say(reason string) OmegaMatcher { return HaveField("Reason", reason) }

var _ = Describe("A mirror", func() {
	var (
		m        *mirror.Mirror
		web      *appsv1.Deployment
		original manifest.Manifest
	)
	ref := delivery.PlacementRef{Name: "shop"}
	BeforeEach(func() {
		labels := map[string]string{"app": "web"}
		web = &appsv1.Deployment{Namespace: "default", GenerateName: "web-", Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "a"}}}},
		}}
		Expect(hub.Client.Create(ctx, web)).To(Succeed())
		original = manifest.Manifest{Group: "apps", Kind: "Deployment", Namespace: "default", Name: web.Name, Version: "v1"}
		m, requests = mirror.New(agent, ref), nil
	})
	sync := func(status string) (metav1.Condition, error) {
		return m.Sync(ctx, []manifest.Manifest{original}, report(status, original))
	}
	onHub := func() appsv1.DeploymentStatus {
		var now appsv1.Deployment
		Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(web), &now)).To(Succeed())
		return now.Status
	}
	rivalWrites := func() {
		Expect(hub.Client.Status().Patch(ctx, web, client.RawPatch(types.MergePatchType, []byte(`{"status":{"replicas":7}}`)), client.FieldOwner("rival"))).To(Succeed())
	}

	It("replaces the whole status, and writes only on change, also after a restart", func() {
		Expect(sync(`{"replicas":2,"readyReplicas":1}`)).To(say(placement.ReasonMirrored))
		Expect(sync(`{"replicas":3}`)).To(say(placement.ReasonMirrored))
		Expect(onHub()).To(Equal(appsv1.DeploymentStatus{Replicas: 3}))
		requests = nil
		Expect(sync(`{"replicas":3}`)).To(say(placement.ReasonMirrored))
		Expect(requests).To(BeEmpty())
		m = mirror.New(agent, ref)
		Expect(sync(`{"replicas":3}`)).To(say(placement.ReasonMirrored))
		Expect(requests).To(HaveExactElements(http.MethodGet))
	})

	It("serves an original that was made again", func() {
		Expect(hub.Client.Delete(ctx, web)).To(Succeed())
		Expect(sync(`{"replicas":3}`)).To(say(placement.ReasonMirrored))
		web.ResourceVersion = ""
		Expect(hub.Client.Create(ctx, web)).To(Succeed())
		m.Reset()
		Expect(sync(`{"replicas":3}`)).To(say(placement.ReasonMirrored))
		Expect(onHub().Replicas).To(BeEquivalentTo(3))
	})

	It("yields to a controller on the hub, even one that writes in the same moment", func() {
		Expect(sync(`{"replicas":1}`)).To(say(placement.ReasonMirrored))
		beforePatch = rivalWrites
		_, err := sync(`{"replicas":2}`)
		Expect(err).To(MatchError(apierrors.IsConflict, "a conflict"))
		for range 2 {
			Expect(sync(`{"replicas":2}`)).To(And(say(placement.ReasonMirrorContested), HaveField("Message", ContainSubstring("rival"))))
		}
		Expect(onHub().Replicas).To(BeEquivalentTo(7))
	})

	It("yields to another placement's mirror", func() {
		Expect(sync(`{"replicas":1}`)).To(say(placement.ReasonMirrored))
		m = mirror.New(agent, delivery.PlacementRef{Name: "other"})
		Expect(sync(`{"replicas":2}`)).To(say(placement.ReasonMirrorContested))
		Expect(onHub().Replicas).To(BeEquivalentTo(1))
	})

	It("ignores a status for what is not selected, came in an envelope, or has none", func() {
		other, enveloped := original, original
		other.Name, enveloped.Envelope = "other", &placement.EnvelopeIdentifier{Name: "e"}
		Expect(m.Sync(ctx, []manifest.Manifest{other}, report(`{"replicas":1}`, original))).To(say(placement.ReasonMirrored))
		Expect(m.Sync(ctx, []manifest.Manifest{original}, report(`{"replicas":1}`, enveloped))).To(say(placement.ReasonMirrored))
		Expect(sync("")).To(say(placement.ReasonMirrored))
		Expect(requests).To(BeEmpty())
	})

	DescribeTable("says that a status cannot be written, and does not try it again",
		func(status string) {
			Expect(sync(status)).To(say(placement.ReasonMirrorFailed))
			requests = nil
			Expect(sync(status)).To(say(placement.ReasonMirrorFailed))
			Expect(requests).To(BeEmpty())
			Expect(sync(`{"replicas":1}`)).To(say(placement.ReasonMirrored))
		},
		Entry("invalid", `{"replicas":-1}`), Entry("wrongly typed", `{"replicas":"many"}`), Entry("not JSON", `{`), Entry("null", `null`),
		Entry("too deep", strings.Repeat(`{"a":`, 101)+"1"+strings.Repeat("}", 101)),
	)
})
