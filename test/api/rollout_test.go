package api_test

import (
	. "github.com/onsi/ginkgo/v2"
)

func twins(clusterScoped, namespaced, spec string) kinds {
	return kinds{clusterScoped: "spec: {" + spec + "}", namespaced: "spec: {" + spec + "}"}
}

var (
	strategies = twins("ClusterStagedUpdateStrategy", "StagedUpdateStrategy", `stages: []`)
	runs       = twins("ClusterStagedUpdateRun", "StagedUpdateRun", `placementName: app, stagedRolloutStrategyName: slow`)
	approvals  = twins("ClusterApprovalRequest", "ApprovalRequest", `parentStageRollout: run, targetStage: prod`)
	evictions  = twins("ClusterResourcePlacementEviction", "ResourcePlacementEviction", `placementName: app, clusterName: east`)
	budgets    = twins("ClusterResourcePlacementDisruptionBudget", "ResourcePlacementDisruptionBudget", ``)
)

var _ = Describe("A staged update strategy", func() {
	DescribeTable("has", strategies.creating,
		Entry("31 stages", "stages: ["+repeat(31, "{name: "+longName+", beforeStageTasks: [{type: Approval}], "+
			"afterStageTasks: [{type: Approval}, {type: TimedWait, waitTime: 1h30m0.5s}]}")+"]", accepted),
		Entry("32 stages", "stages: ["+repeat(32, "{name: s#}")+"]", "at most 31 items"),
		Entry("a stage name with a hyphen", `stages: [{name: a-b}]`, "should match"),
		Entry("a long stage name", `stages: [{name: `+letters(64)+`}]`, "63"),
		Entry("faults that are left to a run", `stages: [{name: a, labelSelector: {matchLabels: {a: "-"}}},
			{name: a, afterStageTasks: [{type: TimedWait, waitTime: 0s}, {type: TimedWait, waitTime: 0s}]}]`, accepted),
	)

	DescribeTable("has a stage with",
		func(fields, want string) { strategies.creating("stages: [{name: a}, {name: b, "+fields+"}]", want) },
		EntryDescription("%[1]s"),
		Entry(nil, `maxConcurrency: 200`, accepted),
		Entry(nil, `maxConcurrency: "100%"`, accepted),
		Entry(nil, `maxConcurrency: 0`, "from 1 to"),
		Entry(nil, `maxConcurrency: 2147483648`, "from 1 to"),
		Entry(nil, `maxConcurrency: "0%"`, "should match"),
		Entry(nil, `beforeStageTasks: [{type: TimedWait, waitTime: 1h}]`, `stage "b": only an Approval`),
		Entry(nil, `beforeStageTasks: [{type: Approval, waitTime: 1h}]`, "takes no waitTime"),
		Entry(nil, `beforeStageTasks: [{type: Approval}, {type: Approval}]`, "at most 1 item"),
		Entry(nil, `afterStageTasks: [{type: Approval, waitTime: 1h}]`, "takes no waitTime"),
		Entry(nil, `afterStageTasks: [{type: TimedWait}]`, "needs a waitTime"),
		Entry(nil, `afterStageTasks: [{type: TimedWait, waitTime: 1d}]`, "should match"),
		Entry(nil, `afterStageTasks: [{type: TimedWait, waitTime: 5ms}]`, "use h, m and s"),
		Entry(nil, `afterStageTasks: [{type: TimedWait, waitTime: 9999999h}]`, "at most 876000h"),
	)

	It("gets defaults", func() { strategies.defaulting(`stages: [{name: a}]`, `stages: [{name: a, maxConcurrency: 1}]`) })
})

var _ = Describe("An update run", func() {
	DescribeTable("is named", runs.naming,
		Entry("in 63 characters", letters(63), accepted),
		Entry("in 64 characters", letters(64), "has 64 characters"),
	)

	DescribeTable("is edited", runs.updating,
		EntryDescription("from {%[1]s} by {%[2]s}"),
		Entry(nil, ``, `placementName: other`, "create a new run"),
		Entry(nil, ``, `stagedRolloutStrategyName: other`, "create a new run"),
		Entry(nil, ``, `resourceSnapshotIndex: "1"`, "create a new run"),
		Entry(nil, `resourceSnapshotIndex: "1"`, `resourceSnapshotIndex: null`, "create a new run"),
		Entry(nil, `resourceSnapshotIndex: ""`, `resourceSnapshotIndex: null`, accepted),
		Entry(nil, `state: Initialize`, `state: Run`, accepted),
		Entry(nil, `state: Initialize`, `state: Stop`, "from Initialize to Stop"),
		Entry(nil, `state: Run`, `state: Stop`, accepted),
		Entry(nil, `state: Run`, `state: Initialize`, "cannot go back"),
		Entry(nil, `state: Stop`, `state: Run`, accepted),
		Entry(nil, `state: Stop`, `state: null`, "cannot go back"),
	)

	It("gets defaults", func() {
		runs.defaulting(``, `placementName: app, stagedRolloutStrategyName: slow, state: Initialize`)
	})
})

var _ = DescribeTable("An approval request is edited", approvals.updating,
	Entry("to no effect", ``, `targetStage: prod`, accepted),
	Entry("to name another stage", ``, `targetStage: other`, "cannot be changed"),
)

var _ = DescribeTable("An eviction is edited", evictions.updating,
	Entry("to no effect", ``, `clusterName: east`, accepted),
	Entry("to name another cluster", ``, `clusterName: west`, "cannot be changed"),
)

var _ = DescribeTable("A disruption budget has", budgets.creating,
	EntryDescription("{%[1]s}"),
	Entry(nil, ``, accepted),
	Entry(nil, `minAvailable: 0`, accepted),
	Entry(nil, `minAvailable: "100%"`, accepted),
	Entry(nil, `maxUnavailable: 3`, accepted),
	Entry(nil, `maxUnavailable: "0%"`, accepted),
	Entry(nil, `minAvailable: 1, maxUnavailable: 1`, "exclude each other"),
	Entry(nil, `minAvailable: -1`, "from 0 to"),
	Entry(nil, `minAvailable: "101%"`, "from 0% to 100%"),
	Entry(nil, `maxUnavailable: 2147483648`, "from 0 to"),
	Entry(nil, `maxUnavailable: "1"`, "unquoted"),
)
