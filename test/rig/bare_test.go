package rig_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/test/rig"
)

// Without their controllers, some admission plugins would refuse every pod and
// put a finalizer on every claim for good.
func TestMemberWithoutNodesTakesPodsAndReleasesClaims(t *testing.T) {
	g := NewWithT(t)
	member, err := rig.StartMember(rig.Options{})
	g.Expect(err).NotTo(HaveOccurred())
	t.Cleanup(func() { g.Expect(member.Close()).To(Succeed()) })
	agent, err := client.New(member.Agent, client.Options{})
	g.Expect(err).NotTo(HaveOccurred())

	name := metav1.ObjectMeta{Namespace: rig.Namespace, Name: "app"}
	pod := &corev1.Pod{ObjectMeta: name, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app"}}}}
	g.Expect(agent.Create(t.Context(), pod)).To(Succeed())
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: name, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}
	g.Expect(agent.Create(t.Context(), claim)).To(Succeed())
	g.Expect(claim.Finalizers).To(BeEmpty())
}
