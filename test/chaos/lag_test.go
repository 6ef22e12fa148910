package chaos

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

func laggingWatch() {
	It("makes nothing twice, and spends no budget twice, however often it is asked", func() {
		slow, link := newApp("slow"), replicas[0].toHub
		slow.objects = slow.objects[:2]
		pokes := 0
		// Each change is to cost one resource snapshot, and so many writes of bindings.
		expectAfter := func(change func() error, bindings int) {
			GinkgoHelper()
			heal := inject(link, rig.Fault{Match: func(r traffic.Request) bool { return isWatch(r) && r.Resource == "clusterbindings" }, Hang: true})
			link.Take()
			Expect(change()).To(Succeed())
			made := map[string]int{}
			poke := func() (map[string]int, error) {
				for _, r := range link.Take().Writes() {
					if r.Resource == "clusterbindings" || r.Verb == "create" && strings.HasSuffix(r.Resource, "resourcesnapshots") {
						made[r.Resource]++
					}
				}
				pokes++
				return made, patch(hub, slow.placement(), fmt.Sprintf(`{"metadata":{"annotations":{"poke":"%d"}}}`, pokes))
			}
			want := map[string]int{"clusterresourcesnapshots": 1, "clusterbindings": bindings}
			Eventually(poke).Should(Equal(want))
			Consistently(poke, "1s", "100ms").Should(Equal(want))
			heal()
			settle()
		}
		Expect(slow.put("Namespace", slow.name)).To(Succeed())
		Expect(slow.put("ConfigMap", "settings")).To(Succeed())
		// A selection that had yet to see the ConfigMap would rightly take a second snapshot.
		fallSilent(time.Second)
		expectAfter(slow.place, len(members))
		fallSilent(time.Second)
		expectAfter(func() error { return slow.put("ConfigMap", "settings") }, 1)
	})
}
