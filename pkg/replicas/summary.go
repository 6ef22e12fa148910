package replicas

import (
	"cmp"
	"fmt"
	"math"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

// maxListed is how many clusters a status lists under all its workloads together.
const maxListed = 1000

// summary gathers what a status says of the workloads.
type summary struct {
	room          int
	unweighted    bool
	unfit, moving string
}

func (s *summary) add(kind placement.ReplicaSchedulingType, w Workload, parts []*part) placement.WorkloadStatus {
	status := placement.WorkloadStatus{WorkloadID: w.ID}
	// A member's counts are its own word, and must not wrap the sum around.
	add := func(sum *int32, n int32) { *sum += min(n, math.MaxInt32-*sum) }
	for _, p := range parts {
		count, reported := p.counts[w.ID]
		here := placement.ClusterReplicas{ClusterName: p.site.Name, Desired: p.Target, Ready: count.Ready}
		if kind == placement.Duplicated && p.wants() {
			if here.Desired = w.Total; reported {
				here.Desired = count.Desired
			}
		}
		add(&status.Desired, here.Desired)
		add(&status.Ready, here.Ready)
		add(&status.Unfit, p.Unfit)
		if (here.Desired > 0 || here.Ready > 0) && s.room > 0 {
			status.Clusters, s.room = append(status.Clusters, here), s.room-1
		}
		if p.Count > p.Target && s.moving == "" {
			s.moving = fmt.Sprintf("%s keeps replicas of %s until others are available in their place.", p.site.Name, manifest.ID(w.ID))
		}
	}
	if status.Unfit > 0 && s.unfit == "" {
		s.unfit = fmt.Sprintf("%d of the %d replicas of %s fit in no picked cluster, and wait for room. Add capacity or clusters, or ask for less.",
			status.Unfit, w.Total, manifest.ID(w.ID))
	}
	if kind != placement.Duplicated {
		status.Desired = w.Total
	}
	return status
}

func (s *summary) condition(workloads int) metav1.Condition {
	c := metav1.Condition{Type: placement.ConditionReplicasDivided, Status: metav1.ConditionFalse}
	switch {
	case workloads == 0:
		c.Reason, c.Message = placement.ReasonNoWorkload, "Nothing that is selected has a scale subresource, so there are no replicas to divide."
	case s.unweighted:
		c.Reason, c.Message = placement.ReasonNoWeight, "No cluster that could run the replicas has a weight, so they are divided as before, or else evenly. Correct replicaScheduling.weights."
	case s.unfit != "":
		c.Reason, c.Message = placement.ReasonReplicasDoNotFit, s.unfit
	case s.moving != "":
		c.Status, c.Reason = metav1.ConditionUnknown, placement.ReasonReplicasMoving
	default:
		c.Status, c.Reason = metav1.ConditionTrue, placement.ReasonReplicasDivided
	}
	c.Message = cmp.Or(c.Message, s.moving, "Every cluster has its share.")
	return c
}
