package plugins_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// largeFleet has 20 regions and 5 providers, and four clusters in five are prod.
func largeFleet(size int) *framework.Fleet {
	random := rand.New(rand.NewPCG(1, 2))
	one := func(prefix string, of int) string { return prefix + strconv.Itoa(random.IntN(of)) }
	clusters := make([]*framework.Cluster, size)
	for i := range clusters {
		name := fmt.Sprintf("cluster-%06d", i)
		mc := member(name, prod, label(cluster.NameLabel, name),
			label("region", one("region-", 20)), label("provider", one("provider-", 5)),
			label("tier", one("tier-", 3)), label("rack", one("rack-", 500)),
			property(nodeCount, one("", 100)), property(cluster.VersionProperty, one("v1.37.", 4)),
			available("cpu", one("", 4000)), available("memory", one("", 4000)+"Gi"))
		if random.IntN(5) == 0 {
			dev(mc)
		}
		clusters[i] = framework.NewCluster(mc)
	}
	return framework.NewFleet(clusters)
}

func demanding(n int, secondKey string) *placement.Policy {
	return pickN(int32(n),
		require(inProd(comparing(nodeCount, placement.GreaterOrEqual, "3"))),
		prefer(20, labelled("tier", "tier-0")),
		prefer(80, sorting(availableCPU, placement.Descending)),
		spread("region", 1, placement.DoNotSchedule),
		spread(secondKey, 2, placement.ScheduleAnyway))
}

func benchmarkPass(b *testing.B, policy *placement.Policy, fleet *framework.Fleet, settled bool) {
	s, req := compile(b, policy), framework.Request{Now: now}
	first := s.Schedule(fleet, req)
	if !first.Fulfilled || len(first.Picks) == 0 {
		b.Fatalf("the pass made %d picks, fulfilled %t", len(first.Picks), first.Fulfilled)
	}
	if settled {
		req.Picks = first.Picks
	}
	b.ReportAllocs()
	for b.Loop() {
		s.Schedule(fleet, req)
	}
}

// BenchmarkPickN takes turns among fleets of 100,000 clusters in all, so that both sizes
// are read from main memory. One small fleet alone would stay in the processor's cache.
func BenchmarkPickN(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprintf("%d of %d", size/100, size), func(b *testing.B) {
			s := compile(b, demanding(size/100, "provider"))
			var fleets []*framework.Fleet
			for range 100_000 / size {
				fleets = append(fleets, largeFleet(size))
			}
			runtime.GC()
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if !s.Schedule(fleets[i%len(fleets)], framework.Request{Now: now}).Fulfilled {
					b.Fatal("the policy is not fulfilled")
				}
			}
		})
	}
}

func BenchmarkPass(b *testing.B) {
	fleet := largeFleet(10_000)
	recent := require(cel(`semver(cluster.properties['k8s.io/k8s-version'], true).patch() >= 1`))
	b.Run("PickN in cache", func(b *testing.B) { benchmarkPass(b, demanding(100, "provider"), fleet, false) })
	b.Run("PickN over 500 racks", func(b *testing.B) { benchmarkPass(b, demanding(100, "rack"), fleet, false) })
	b.Run("first PickAll with CEL", func(b *testing.B) {
		for b.Loop() {
			compile(b, pickAll(recent)).Schedule(fleet, framework.Request{Now: now})
		}
	})
	b.Run("settled PickAll with CEL", func(b *testing.B) { benchmarkPass(b, pickAll(recent), fleet, true) })
	b.Run("settled PickN", func(b *testing.B) { benchmarkPass(b, demanding(100, "provider"), fleet, true) })
	b.Run("settled PickAll", func(b *testing.B) { benchmarkPass(b, pickAll(requireProd), fleet, true) })
}

func BenchmarkAffected(b *testing.B) {
	s := compile(b, demanding(100, "provider"))
	before := framework.NewCluster(member("a", prod, property(nodeCount, "5"), available("memory", "8Gi")))
	after := framework.NewCluster(member("a", prod, property(nodeCount, "5"), available("memory", "9Gi")))
	b.ReportAllocs()
	for b.Loop() {
		s.Affected(before, after)
	}
}
