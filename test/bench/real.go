package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// pause keeps one sample's last requests out of the next one's time.
func (b *bench) pause() { b.sleep(b.tail / 4) }

func (b *bench) sample(n int, work func(i int)) []float64 {
	var seconds []float64
	for i := 0; i < n && b.ok(); i++ {
		b.pause()
		seconds = append(seconds, timed(func() { work(i) }))
	}
	return seconds
}

func (b *bench) measureFloor() {
	// First requests are slow, and would make the floor easier to stay near.
	warmUp := b.newBatch("warm-up", 1)
	warmUp.onEach(b.sites, warmUp.writeApp)
	a := b.newBatch("floor", b.apps)
	b.floorApps, b.floor = a, b.measure("floor", control{}, func() { a.onEach(b.sites, a.writeApp) })
	b.floorControl = b.floor.Members.others
	b.row(fmt.Sprintf("Floor: apply %d objects straight to the members", 3*a.pairs()), b.floor.Seconds, "s", noTarget)
}

func (b *bench) costRows(measure string, w *window, floors, hubWrites, memberRequests float64) {
	b.row(measure, w.Seconds/b.floor.Seconds, "× floor", floors)
	b.row("· hub writes per pair", per(w.Hub.Writes, b.placed.pairs()), "", hubWrites)
	b.row("· member requests per pair", per(w.Members.Total, b.placed.pairs()), "", memberRequests)
}

func (b *bench) createAll() {
	b.placed = b.newBatch("app", b.apps).prepared()
	b.sleep(b.tail) // The hub's own controllers furnish the new namespaces.
	before := b.census()
	w := b.placed.measurePlacing("create")
	b.settled = time.Now()
	b.costRows(fmt.Sprintf("Create %d placements, until all are Available", b.apps), w, 3, 5, 9)
	b.row("· hub bytes per pair", b.addedKB(w, before)/float64(b.placed.pairs()), "KB", 6)
}

func (b *bench) editAll() {
	w := b.placed.measureEditing("edit")
	b.settled = time.Now()
	b.costRows(fmt.Sprintf("Edit all %d ConfigMaps, until all are Available", b.apps), w, 1.5, 3.5, 2)
}

func (b *bench) measureIdle(name string) *window {
	return b.measure(name, control{}, func() { b.sleep(b.idle - b.tail) })
}

func (b *bench) leaveAlone() {
	b.sleep(time.Until(b.settled.Add(b.idleAfter - b.tail)))
	w := b.measureIdle("idle")
	b.row(fmt.Sprintf("Member writes in %s, from %s after settling", b.idle, b.idleAfter), float64(w.Members.Writes), "", 0)
	b.row("· member requests", float64(w.Members.Total), "", noTarget)
	b.row("· hub writes", float64(w.Hub.Writes), "", noTarget)
}

func (b *bench) restore() {
	b.sleep(time.Until(b.settled.Add(b.restoreAfter)))
	var seconds []float64
	for i := range b.sampleCount(8) {
		s, namespace := b.sites[i%len(b.sites)], b.placed.names[i%b.apps]
		t := b.follow(s, namespacesPath+"/"+namespace+"/configmaps", b.placed.selector)
		deleted := t.state(appName).Metadata.UID
		b.pause()
		seconds = append(seconds, timed(func() {
			b.check(s.Delete(b.ctx, &corev1.ConfigMap{ObjectMeta: b.placed.meta(namespace, appName)}))
			t.await("restored", appName, func(s state) bool { return !gone(s) && s.Metadata.UID != deleted })
		}))
		t.stop()
	}
	b.placed.verify()
	b.medianRow(fmt.Sprintf("Restore a deleted ConfigMap, %s after settling", b.restoreAfter), seconds, 0.1)
}

func (b *bench) oneNew() {
	a := b.newBatch("new", b.sampleCount(7)).prepared()
	defer a.tracker.stop()
	seconds := b.sample(len(a.names), a.placeOne)
	a.verify()
	b.medianRow("One new placement, until Available", seconds, 0.5)
}

func (b *bench) sampleEdits() []float64 {
	defer b.placed.verify()
	return b.sample(b.sampleCount(7), func(i int) { b.placed.edit(i%b.apps, i%b.apps+1) })
}

func (b *bench) oneEdit() { b.medianRow("One edit, until Available", b.sampleEdits(), 0.75) }

func (b *bench) large() {
	a := b.newBulk("large", b.configMaps, largeKB)
	defer a.tracker.stop()
	b.sleep(b.tail)
	before := b.census()
	w := b.measure("large: create", control{}, a.placeAll)
	b.row(fmt.Sprintf("Hub bytes for one placement of %d ConfigMaps", b.configMaps), b.addedKB(w, before), "KB", 650)
	b.row("· member writes to change one of them", float64(a.measureEditing("large: edit one").Members.Writes), "", 10)
}

func (b *bench) memory() {
	b.memoryRow(roleHubAgent, 100)
	b.memoryRow(roleMemberAgent, 48)
}

func (b *bench) unbatched() {
	if !b.temporary {
		b.logf("Not measured: the hub agent is not the benchmark's to restart")
		return
	}
	agent := b.local.Clusters[0].Agent
	restart := func(command []string) {
		b.check(b.local.Stop(b.ctx, hubAgent))
		agent.Command = command
		b.check(b.local.Start(b.ctx, hubAgent))
		b.placed.edit(0, 1) // It is at work once this is through.
		b.sleep(b.tail)
	}
	usual := agent.Command
	restart(append(slices.Clone(usual), "--resource-changes-collection-duration=0"))
	b.medianRow("One edit with batching off", b.sampleEdits(), 0.15)
	restart(usual)
}
