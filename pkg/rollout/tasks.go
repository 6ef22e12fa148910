package rollout

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/placement"
)

// runTasks runs the tasks on one side of a stage side by side, and reports whether all are done.
func (d *driver) runTasks(stage *placement.StageStatus, side string, specs []placement.StageTask, tasks []placement.StageTaskStatus) bool {
	var waits []string
	for i, spec := range specs {
		task := &tasks[i]
		if has(task.Conditions, placement.ConditionRequestApproved) || has(task.Conditions, placement.ConditionWaitTimeElapsed) {
			continue
		}
		if !d.mayGoOn(stage) {
			return false
		}
		if spec.Type == placement.TimedWaitTask {
			if !d.waited(stage, task, spec.WaitTime.Duration) {
				waits = append(waits, spec.WaitTime.Duration.String()+" to pass")
			}
			continue
		}
		want := placement.ApprovalSpec{ParentStageRollout: d.run.GetName(), TargetStage: stage.StageName}
		request := d.runs.Approval(task.ApprovalRequestName)
		if request == nil {
			request = d.newRequest(task.ApprovalRequestName, want, side)
			d.step.Create = append(d.step.Create, request)
		}
		if *request.GetSpec() != want {
			d.set(&stage.Conditions, placement.ConditionProgressing, isFalse, placement.ReasonStageFailed, "")
			d.fail(fmt.Sprintf("Approval request %s belongs to another run or stage; delete it, and create a new run.", request.GetName()))
			return false
		}
		if !d.approved(task, request) {
			waits = append(waits, "the approval of "+request.GetName())
		}
	}
	if len(waits) > 0 {
		message := fmt.Sprintf("Stage %s waits for %s.", stage.StageName, strings.Join(waits, " and for "))
		d.set(&stage.Conditions, placement.ConditionProgressing, isFalse, placement.ReasonStageWaiting, message)
		d.set(&d.status.Conditions, placement.ConditionProgressing, isFalse, placement.ReasonRunWaiting, message)
	}
	return len(waits) == 0
}

// waited counts from when the last cluster finished, whether or not the run was stopped since.
func (d *driver) waited(stage *placement.StageStatus, task *placement.StageTaskStatus, wait time.Duration) bool {
	var last time.Time
	for _, c := range stage.Clusters {
		for _, condition := range c.Conditions {
			if condition.LastTransitionTime.After(last) {
				last = condition.LastTransitionTime.Time
			}
		}
	}
	// Stored times are cut to the second, and a wait must never be short.
	if !d.past(last.Add(time.Second + wait)) {
		return false
	}
	d.set(&task.Conditions, placement.ConditionWaitTimeElapsed, isTrue, placement.ReasonWaitTimeElapsed, "")
	return true
}

// Approved reports whether someone has approved the request as it now stands.
func Approved(request placement.Approval) bool {
	answer := meta.FindStatusCondition(request.GetStatus().Conditions, placement.ConditionApproved)
	return answer != nil && answer.Status == isTrue && answer.ObservedGeneration == request.GetGeneration()
}

func (d *driver) approved(task *placement.StageTaskStatus, request placement.Approval) bool {
	d.set(&task.Conditions, placement.ConditionRequestCreated, isTrue, placement.ReasonRequestCreated, "")
	if request.GetDeletionTimestamp() != nil {
		// It may be left from a deleted run of the same name.
		return false
	}
	if !meta.IsStatusConditionTrue(request.GetStatus().Conditions, placement.ConditionApprovalAccepted) {
		if !Approved(request) {
			return false
		}
		accepted := request.DeepCopyObject().(placement.Approval)
		newRecorder(accepted, d.now).set(&accepted.GetStatus().Conditions, placement.ConditionApprovalAccepted, isTrue,
			placement.ReasonApprovalAccepted, "The approval can no longer be withdrawn.")
		d.step.Accept = append(d.step.Accept, accepted)
	}
	d.set(&task.Conditions, placement.ConditionRequestApproved, isTrue, placement.ReasonRequestApproved, "")
	return true
}

func (d *driver) newRequest(name string, spec placement.ApprovalSpec, side string) placement.Approval {
	object := metav1.ObjectMeta{Name: name, Namespace: d.run.GetNamespace(), Labels: map[string]string{
		placement.TargetRunLabel:      spec.ParentStageRollout,
		placement.TargetStageLabel:    spec.TargetStage,
		placement.TaskTypeLabel:       side,
		placement.LatestApprovalLabel: "true",
	}}
	if object.Namespace == "" {
		return &placement.ClusterApprovalRequest{ObjectMeta: object, Spec: spec}
	}
	return &placement.ApprovalRequest{ObjectMeta: object, Spec: spec}
}
