package stored_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"slices"

	"github.com/klauspost/compress/zstd"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/pkg/payload"
)

// placeNamespace places a new namespace with the given objects.
func placeNamespace(name string, objects ...client.Object) {
	GinkgoHelper()
	p := &placement.ClusterResourcePlacement{Name: name}
	p.Spec.ResourceSelectors = []placement.ResourceSelector{{Version: "v1", Kind: "Namespace", Name: name}}
	for _, obj := range slices.Concat([]client.Object{&corev1.Namespace{ObjectMeta: p.ObjectMeta}}, objects, []client.Object{p}) {
		Expect(hub.Client.Create(ctx, obj)).To(Succeed())
	}
}

func configMap(namespace, name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{Namespace: namespace, Name: name}
}

func awaitAvailable(name, index string) {
	GinkgoHelper()
	Eventually(bindingOf).WithArguments(name).Should(And(
		HaveField("Spec.Content.ResourceIndex", index), HaveField("Current()", Not(BeNil())), HaveField("Status.State", delivery.Available)), name)
}

func secretOf(chunk delivery.Chunk) *corev1.Secret {
	GinkgoHelper()
	secret := &corev1.Secret{}
	Expect(hub.Client.Get(ctx, client.ObjectKey{Namespace: payload.Namespace, Name: chunk.Name}, secret)).To(Succeed())
	return secret
}

// sealed is format 1, by someone who holds the chunk's key.
func sealed(chunk delivery.Chunk, text []byte) []byte {
	aead := must(cipher.NewGCMWithRandomNonce(must(aes.NewCipher(chunk.Key))))
	return aead.Seal([]byte{1}, nil, must(zstd.NewWriter(nil)).EncodeAll(text, nil), append([]byte{1}, chunk.Name...))
}

func damagedChunks() {
	It("is refused, prunes nothing, and is written again", func() {
		var another []byte
		damages := map[string]func(chunk delivery.Chunk, sound []byte) []byte{
			"flipped":   func(_ delivery.Chunk, sound []byte) []byte { sound[len(sound)/2] ^= 1; return sound },
			"emptied":   func(delivery.Chunk, []byte) []byte { return nil },
			"newer":     func(_ delivery.Chunk, sound []byte) []byte { sound[0]++; return sound },
			"swapped":   func(delivery.Chunk, []byte) []byte { return another },
			"garbled":   func(chunk delivery.Chunk, _ []byte) []byte { return sealed(chunk, []byte("{}\t{}\n")) },
			"expanding": func(chunk delivery.Chunk, _ []byte) []byte { return sealed(chunk, bytes.Repeat([]byte{'\n'}, 64<<20)) },
		}
		for name := range damages {
			placeNamespace(name, configMap(name, "kept"), configMap(name, "dropped"))
		}
		for name := range damages {
			awaitAvailable(name, "0")
		}
		another = secretOf(must(bindingOf("swapped")).Spec.Content.Chunks[0]).Data["chunk"]

		By("damaging the next revision, which drops an object, before the member has seen it")
		Expect(fleet.Stop(memberAgent)).To(Succeed())
		for name := range damages {
			Expect(hub.Client.Delete(ctx, configMap(name, "dropped"))).To(Succeed())
		}
		for name := range damages {
			Eventually(bindingOf).WithArguments(name).Should(HaveField("Spec.Content.ResourceIndex", "1"))
		}
		Expect(fleet.Stop(hubAgent)).To(Succeed())
		for name, damage := range damages {
			chunks := must(bindingOf(name)).Spec.Content.Chunks
			chunk := chunks[len(chunks)-1]
			secret := secretOf(chunk)
			Expect(hub.Client.Delete(ctx, secret)).To(Succeed())
			secret.ResourceVersion, secret.Data["chunk"] = "", damage(chunk, secret.Data["chunk"])
			Expect(hub.Client.Create(ctx, secret)).To(Succeed())
		}
		mark := must(member.Mark())
		writes := func() traffic.Requests {
			return writesBy(mark, member.AgentUser).Where(func(r traffic.Request) bool { return damages[r.Namespace] != nil || damages[r.Name] != nil })
		}
		Expect(fleet.Start(memberAgent)).To(Succeed())
		for name := range damages {
			Eventually(bindingOf).WithArguments(name).Should(HaveField("Status", And(
				HaveField("State", delivery.Failed), HaveField("Message", MatchRegexp(`opening chunk \w+: it (is damaged|has format 2)`)))), name)
		}
		Expect(writes()).To(BeEmpty())

		By("starting the hub agent")
		Expect(fleet.Start(hubAgent)).To(Succeed())
		for name := range damages {
			awaitAvailable(name, "1")
		}
		Eventually(writes).Should(And(HaveLen(len(damages)), HaveEach(And(HaveField("Verb", "delete"), HaveField("Name", "dropped")))))
	})
}

func placedSecret() {
	It("is nowhere else in the hub's etcd, so encrypting Secrets at rest covers it", func() {
		const marker, encoded = "marker-of-the-password", "bWFya2VyLW9mLXRoZS1wYXNzd29yZ"
		placeNamespace("vault", &corev1.Secret{Namespace: "vault", Name: "password", StringData: map[string]string{"value": marker}})
		awaitAvailable("vault", "0")
		etcd := must(clientv3.NewFromURL(hub.Etcd()))
		defer etcd.Close()
		var holders []string
		for _, kv := range must(etcd.Get(ctx, "/", clientv3.WithPrefix())).Kvs {
			if bytes.Contains(kv.Value, []byte(marker)) || bytes.Contains(kv.Value, []byte(encoded)) {
				holders = append(holders, string(kv.Key))
			}
		}
		Expect(holders).To(ConsistOf("/registry/secrets/vault/password"))
	})
}
