package membership

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/payload"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// may asks whether a user may do "verb group resource[/subresource] namespace name", where - is empty.
func may(user, action string) func() (bool, error) {
	words := strings.Fields(action)
	for i := range words {
		words[i] = strings.TrimPrefix(words[i], "-")
	}
	resource, subresource, _ := strings.Cut(words[2], "/")
	return func() (bool, error) {
		review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user,
			ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: words[0], Group: words[1], Resource: resource, Subresource: subresource, Namespace: words[3], Name: words[4],
			},
		}}
		err := hub.Client.Create(ctx, review)
		return review.Status.Allowed, err
	}
}

var _ = Describe("Joining", func() {
	It("lets a member read its instructions and write its reports, and nothing else", func() {
		register("least")
		Expect(conditions("least")()).To(And(
			include(cluster.ConditionJoined, "Unknown", "MemberClusterJoinStateUnknown"),
			include(cluster.ConditionReachable, "Unknown", "NoHeartbeatYet")))
		granted := []string{
			"watch flotilla.dev clusterbindings fleet-member-least -",
			"patch flotilla.dev clusterbindings/status fleet-member-least any",
			"update flotilla.dev memberships/status fleet-member-least least",
			"patch coordination.k8s.io leases fleet-member-least least",
			"get - secrets fleet-payloads any",
		}
		for _, action := range granted {
			Eventually(may("least", action)).Should(BeTrue(), action)
		}
		for _, action := range []string{
			"patch flotilla.dev clusterbindings fleet-member-least any",
			"create flotilla.dev clusterbindings fleet-member-least -",
			"list flotilla.dev clusterbindings fleet-member-member-1 -",
			"patch flotilla.dev memberships fleet-member-least least",
			"patch coordination.k8s.io leases fleet-member-least other",
			"list - secrets fleet-payloads -",
			"get cluster.kubernetes-fleet.io memberclusters - least",
		} {
			Expect(may("least", action)()).To(BeFalse(), action)
		}

		By("following the identity")
		patch(memberCluster("least"), `{"spec":{"identity":{"name":"successor"}}}`)
		for _, action := range granted {
			Eventually(may("successor", action)).Should(BeTrue(), action)
			Eventually(may("least", action)).Should(BeFalse(), action)
		}
	})

	It("adopts a namespace that exists, and repairs what is altered", func() {
		namespace := &corev1.Namespace{ObjectMeta: named("", "fleet-member-mended")}
		Expect(hub.Client.Create(ctx, namespace)).To(Succeed())
		register("mended")
		Expect(read(hub, namespace)()).To(And(
			HaveField("Labels", HaveKeyWithValue("kubernetes-fleet.io/is-fleet-resource", "true")),
			HaveField("OwnerReferences", ConsistOf(HaveField("Name", "mended")))))

		for _, obj := range []client.Object{memberCluster("mended"), &coordinationv1.Lease{ObjectMeta: named(namespace.Name, "mended")}} {
			patch(obj, `{"metadata":{"labels":null}}`)
			Eventually(read(hub, obj)).Should(HaveField("GetLabels()", HaveKeyWithValue(cluster.NameLabel, "mended")))
		}
		for _, obj := range []client.Object{
			&rbacv1.Role{ObjectMeta: named(namespace.Name, "fleet-role-mended")},
			&rbacv1.RoleBinding{ObjectMeta: named(payload.Namespace, "fleet-rolebinding-mended")},
			membership("mended"),
		} {
			Expect(hub.Client.Delete(ctx, obj)).To(Succeed())
			Eventually(gone(obj)).Should(BeFalse())
		}
	})

	It("refuses a report that the hub could not decode", func() {
		register("garbled")
		for _, amount := range []string{"1e1.5", "1e999999999"} {
			body := fmt.Appendf(nil, `{"status":{"resources":{"cpu":{"capacity":%q,"allocatable":"1","available":"1"}}}}`, amount)
			Expect(hub.Client.Status().Patch(ctx, membership("garbled"), client.RawPatch(types.MergePatchType, body))).To(MatchError(apierrors.IsInvalid, "IsInvalid"))
		}
	})

	It("keeps a second cluster from using a member's name, until it is told to replace it", func() {
		first := join("twin")
		b := bind("twin", "app", content("a"))
		Eventually(report(b)).Should(beIn(delivery.Available))
		second := simulate("twin", "another")
		Consistently(second.told, time.Second).Should(BeEmpty())
		Expect(second.agent.LastHeartbeat()).To(BeZero())

		first.stop()
		Expect(hub.Client.Delete(ctx, membership("twin"))).To(Succeed())
		Eventually(second.told).Should(ContainElement("deliver a for app"))
	})

	It("counts a cluster under one name only, until that one leaves", func() {
		register("alias")
		join("original")
		simulate("alias", "id-of-original")
		Eventually(conditions("alias")).Should(include(cluster.ConditionJoined, "False", "MemberClusterDuplicate", "original"))
		Expect(framework.NewCluster(must(read(hub, memberCluster("alias"))())).Health.Joined).To(BeFalse(), "it could be picked")
		Expect(conditions("original")()).To(include(cluster.ConditionJoined, "True", "MemberClusterJoined"))

		Expect(hub.Client.Delete(ctx, memberCluster("original"))).To(Succeed())
		Eventually(conditions("alias")).Should(include(cluster.ConditionJoined, "True", "MemberClusterJoined"))
	})
})

var _ = Describe("Leaving", func() {
	It("leaves the objects in place, and adopts them again on a rejoin", func() {
		kept := &corev1.ConfigMap{ObjectMeta: named(corev1.NamespaceDefault, "kept")}
		Eventually(report(bind(actual.Name, "shop", content(kept.Name)))).Should(beIn(delivery.Available))
		uid := must(read(actual, kept)()).UID
		before := must(read(hub, memberCluster(actual.Name))())

		Expect(hub.Client.Delete(ctx, before)).To(Succeed())
		Eventually(conditions(actual.Name)).Should(And(
			include(cluster.ConditionJoined, "False", "MemberClusterLeft"),
			include(cluster.ConditionReadyToJoin, "False", "MemberClusterNotReadyToJoin"),
			include(cluster.ConditionLeaving, "True", "WaitingForNamespace", "fleet-member-member-1")))
		Eventually(gone(before)).Should(BeTrue())
		Expect(gone(&corev1.Namespace{ObjectMeta: named("", "fleet-member-member-1")})()).To(BeTrue())
		Eventually(may(actual.HubAccessUser, "get - secrets fleet-payloads any")).Should(BeFalse())
		Eventually(events(actual.Name)).Should(ContainElement(MatchRegexp("^Left: .*ClusterResourcePlacement shop")))

		Expect(hub.Client.Create(ctx, &cluster.MemberCluster{ObjectMeta: named("", actual.Name), Spec: before.Spec})).To(Succeed())
		orphan := ContainElement(delivery.Orphans{Placement: delivery.PlacementRef{Name: "shop"}, Objects: 1})
		Eventually(read(hub, membership(actual.Name))).Should(HaveField("Status.Orphans", orphan))
		Eventually(report(bind(actual.Name, "shop", content(kept.Name)))).Should(beIn(delivery.Available))
		Eventually(read(hub, membership(actual.Name))).ShouldNot(HaveField("Status.Orphans", orphan))
		Expect(read(actual, kept)()).To(HaveField("UID", uid))
	})

	It("goes on without an agent that is gone: when asked, or after the wait", func() {
		for _, name := range []string{"asked", "awaited"} {
			join(name).stop()
			bind(name, "db", content("a"))
			Expect(hub.Client.Delete(ctx, memberCluster(name))).To(Succeed())
			Eventually(conditions(name)).Should(include(cluster.ConditionLeaving, "True", "WaitingForAgent", cluster.ForceLeaveAnnotation))
		}
		closedAfter := func(name string) time.Duration {
			namespace := read(hub, &corev1.Namespace{ObjectMeta: named("", delivery.MemberNamespace(name))})
			Eventually(namespace).Should(HaveField("DeletionTimestamp", Not(BeNil())))
			return must(namespace()).DeletionTimestamp.Sub(must(read(hub, memberCluster(name))()).DeletionTimestamp.Time)
		}
		patch(memberCluster("asked"), `{"metadata":{"annotations":{"flotilla.dev/force-leave":"true"}}}`)
		Expect(closedAfter("asked")).To(BeNumerically("<", forceDeleteWait))
		Expect(closedAfter("awaited")).To(BeNumerically(">=", forceDeleteWait))
		for _, name := range []string{"asked", "awaited"} {
			Eventually(gone(memberCluster(name))).Should(BeTrue())
			Eventually(events(name)).Should(ContainElement(MatchRegexp("^LeaveForced: .*ClusterResourcePlacement db")))
		}
	})
})
