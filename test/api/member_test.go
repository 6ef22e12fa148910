package api_test

import (
	. "github.com/onsi/ginkgo/v2"
)

var members = kinds{"MemberCluster": `spec: {identity: {kind: User, name: agent}}`}

var _ = Describe("A MemberCluster", func() {
	DescribeTable("is named", members.naming,
		Entry("in 50 characters", letters(50), accepted),
		Entry("in 51 characters", letters(51), "at most 50 characters"),
		Entry("with a dot", "a.b", "fleet-member-a.b cannot name"),
	)

	DescribeTable("has the identity",
		func(fields, want string) { members.creating("identity: {"+fields+"}", want) },
		EntryDescription("%[1]s"),
		Entry(nil, `kind: ServiceAccount, name: a, namespace: b, apiGroup: ""`, accepted),
		Entry(nil, `kind: User, name: "oidc:A@b", namespace: ignored`, accepted),
		Entry(nil, `kind: Group, name: a, apiGroup: rbac.authorization.k8s.io`, accepted),
		Entry(nil, `kind: user, name: a`, `kind "user" is unknown`),
		Entry(nil, `kind: User, name: ""`, "name is empty"),
		Entry(nil, `kind: User, name: a, apiGroup: apps`, `apiGroup "apps"`),
		Entry(nil, `kind: ServiceAccount, name: a, namespace: b, apiGroup: rbac.authorization.k8s.io`, "leave it out"),
		Entry(nil, `kind: ServiceAccount, name: "b:a", namespace: b`, `"b:a" cannot name a ServiceAccount`),
		Entry(nil, `kind: ServiceAccount, name: a`, "names no namespace"),
	)

	DescribeTable("has", members.creating,
		Entry("100 taints", "taints: ["+repeat(100, "{key: "+letters(63)+".example.com/"+longName+", value: "+longName+", effect: NoSchedule}")+"]", accepted),
		Entry("101 taints", "taints: ["+repeat(101, "{key: k#, effect: NoSchedule}")+"]", "at most 100 items"),
		Entry("one key with two values", `taints: [{key: a, effect: NoSchedule}, {key: a, value: b, effect: NoSchedule}]`, accepted),
		Entry("a taint twice", `taints: [{key: a, effect: NoSchedule}, {key: a, value: "", effect: NoSchedule}]`, `taints[1]: "a=" is listed twice`),
		Entry("an invalid taint key", `taints: [{key: "a b", effect: NoSchedule}]`, `key "a b"`),
		Entry("an invalid taint value", `taints: [{key: a, value: "b c", effect: NoSchedule}]`, `value "b c"`),
		Entry("a taint that evicts", `taints: [{key: a, effect: NoExecute}]`, `"NoSchedule"`),
		Entry("a heartbeat every 601 seconds", `heartbeatPeriodSeconds: 601`, "less than or equal to 600"),
	)

	DescribeTable("is edited", members.updating,
		Entry("to change its identity", ``, `identity: {name: other}`, accepted),
		Entry("to break its identity", ``, `identity: {kind: ServiceAccount}`, "names no namespace"),
	)

	It("gets defaults", func() {
		members.defaulting(`deleteOptions: {}`,
			`identity: {kind: User, name: agent}, heartbeatPeriodSeconds: 60, deleteOptions: {validationMode: Strict}`)
	})
})
